package main

import (
	"fmt"
	"regexp"
	"strings"
)

var referencePattern = regexp.MustCompile(`^((?:[\w.-]+(?::\d+)?/)?[a-z0-9][a-z0-9._/-]*)(?::(\w[\w.-]{0,127}))?$`)

// reference is an image's name and tag.
type reference struct{ repository, tag string }

func parseReference(s string) (reference, error) {
	m := referencePattern.FindStringSubmatch(s)
	if m == nil {
		return reference{}, fmt.Errorf("%q is not an image name such as nodeagent:latest", s)
	}
	if m[2] == "" {
		m[2] = "latest"
	}
	return reference{repository: m[1], tag: m[2]}, nil
}

func (r reference) String() string { return r.repository + ":" + r.tag }

// qualified is the name as kubelet asks for it. containerd does not expand short names on import.
func (r reference) qualified() string {
	host, _, hasSlash := strings.Cut(r.repository, "/")
	switch {
	case !hasSlash:
		return "docker.io/library/" + r.String()
	case strings.ContainsAny(host, ".:") || host == "localhost":
		return r.String()
	default:
		return "docker.io/" + r.String()
	}
}
