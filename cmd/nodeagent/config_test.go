package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func runConfigCommand(stdin string, args ...string) (string, error) {
	var out strings.Builder
	cmd := newConfigCommand()
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&out)
	cmd.SetErr(io.Discard)
	err := cmd.Execute()
	return out.String(), err
}

func TestConfigCheckPrintsTheSettingsInEffect(t *testing.T) {
	out, err := runConfigCommand("", "check", os.DevNull)
	if err != nil || !strings.HasPrefix(out, "timeout: 5m0s\n") {
		t.Errorf("empty file: %q, %v", out, err)
	}
	out, err = runConfigCommand("timeout: 90s", "check", "-")
	if err != nil || !strings.HasPrefix(out, "timeout: 1m30s\n") || !strings.Contains(out, "  level: info\n") {
		t.Errorf("standard input: %q, %v", out, err)
	}
}

func TestConfigCheckFails(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	if _, err := runConfigCommand("", "check", path); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("missing file: %v", err)
	}
	if err := os.WriteFile(path, []byte("\ntimout: 1m"), 0o644); err != nil {
		t.Fatal(err)
	}
	if out, err := runConfigCommand("", "check", path); out != "" || err == nil || !strings.HasPrefix(err.Error(), path+": line 2: ") {
		t.Errorf("typo: %q, %v", out, err)
	}
	if _, err := runConfigCommand("", "chek", path); err == nil {
		t.Error("a mistyped subcommand passed for a check")
	}
}
