package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxShown keeps the wrong file from flooding a log.
const maxShown = 50

// problem is one fault in the settings. line and path are zero where they are not known.
type problem struct {
	line       int
	path, text string
}

// report returns nil if there are no problems.
func report(file string, problems []problem) error {
	if len(problems) == 0 {
		return nil
	}
	slices.SortStableFunc(problems, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	var lines []string
	for _, p := range problems[:min(len(problems), maxShown)] {
		parts := []string{file, "", p.path, p.text}
		if p.line > 0 {
			parts[1] = fmt.Sprintf("line %d", p.line)
		}
		lines = append(lines, strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": "))
	}
	if more := len(problems) - maxShown; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more problems", more))
	}
	return errors.New(strings.Join(lines, "\n"))
}

// quote makes a user's text safe and short enough for a message.
func quote(s string) string {
	const most = 60
	if len(s) > most {
		s = strings.ToValidUTF8(s[:most], "") + "…"
	}
	return strconv.Quote(s)
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

func element(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

// parent returns "" for a top-level key.
func parent(path string) string { return path[:max(strings.LastIndexAny(path, ".["), 0)] }
