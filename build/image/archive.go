package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

const mediaTypePrefix = "application/vnd.oci.image."

// runSettings must match the Dockerfile's last stage.
var runSettings = runConfig{Env: []string{"PATH=/"}, Entrypoint: []string{"/nodeagent"}, Cmd: []string{"run"}}

type image struct {
	name          reference
	arch          string
	binary, certs []byte
}

type runConfig struct{ Env, Entrypoint, Cmd []string }

type imageConfig struct {
	Architecture string    `json:"architecture"`
	OS           string    `json:"os"`
	Created      time.Time `json:"created"`
	Config       runConfig `json:"config"`
	RootFS       rootFS    `json:"rootfs"`
}

type rootFS struct {
	Type    string   `json:"type"`
	DiffIDs []string `json:"diff_ids"`
}

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int               `json:"size"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type manifest struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType"`
	Config        descriptor   `json:"config"`
	Layers        []descriptor `json:"layers"`
}

type index struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType"`
	Manifests     []descriptor `json:"manifests"`
}

// dockerManifest is what Docker's classic image store reads in place of the index.
type dockerManifest []struct {
	Config           string
	RepoTags, Layers []string
}

// entry is a member of a tar file. A name that ends in a slash is a directory.
type entry struct {
	name string
	mode int64
	data []byte
}

// archive returns an OCI image layout that also has Docker's manifest.json.
func (img image) archive() ([]byte, error) {
	layerTar, err := pack([]entry{
		{"etc/", 0o755, nil},
		{"etc/ssl/", 0o755, nil},
		{"etc/ssl/certs/", 0o755, nil},
		{"etc/ssl/certs/ca-certificates.crt", 0o644, img.certs},
		{"nodeagent", 0o755, img.binary},
	})
	if err != nil {
		return nil, err
	}

	entries := []entry{{"blobs/", 0o755, nil}, {"blobs/sha256/", 0o755, nil}}
	addBlob := func(kind string, data []byte) descriptor {
		d := descriptor{MediaType: mediaTypePrefix + kind, Digest: digest(data), Size: len(data)}
		entries = append(entries, entry{d.path(), 0o644, data})
		return d
	}
	layer := addBlob("layer.v1.tar", layerTar)
	config := addBlob("config.v1+json", encode(imageConfig{
		Architecture: img.arch, OS: "linux", Created: time.Unix(0, 0).UTC(), Config: runSettings,
		RootFS: rootFS{Type: "layers", DiffIDs: []string{layer.Digest}},
	}))
	top := addBlob("manifest.v1+json", encode(manifest{2, mediaTypePrefix + "manifest.v1+json", config, []descriptor{layer}}))
	top.Annotations = map[string]string{
		"io.containerd.image.name":          img.name.qualified(),
		"org.opencontainers.image.ref.name": img.name.tag,
	}
	return pack(append(entries,
		entry{"index.json", 0o644, encode(index{2, mediaTypePrefix + "index.v1+json", []descriptor{top}})},
		entry{"manifest.json", 0o644, encode(dockerManifest{{config.path(), []string{img.name.String()}, []string{layer.path()}}})},
		entry{"oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`)},
	))
}

func digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func (d descriptor) path() string { return "blobs/" + strings.Replace(d.Digest, ":", "/", 1) }

func encode[T imageConfig | manifest | index | dockerManifest](document T) []byte {
	data, _ := json.Marshal(document) // These types hold nothing that JSON cannot express.
	return data
}

// pack records no time and no owner, which would differ from build to build.
func pack(entries []entry) ([]byte, error) {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		header := tar.Header{Name: e.name, Mode: e.mode, Size: int64(len(e.data)), ModTime: time.Unix(0, 0), Format: tar.FormatUSTAR}
		if err := w.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.data); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}
