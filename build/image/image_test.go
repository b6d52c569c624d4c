package main

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func unpack(t *testing.T, archive []byte) map[string]entry {
	t.Helper()
	entries := map[string]entry{}
	for r := tar.NewReader(bytes.NewReader(archive)); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		if err != nil {
			t.Fatal(err)
		}
		if h.ModTime.Unix() != 0 || h.Uid != 0 || h.Uname != "" {
			t.Errorf("%s records a time or an owner, so builds would differ", h.Name)
		}
		data, _ := io.ReadAll(r)
		entries[h.Name] = entry{h.Name, h.Mode, data}
	}
}

func decode[T imageConfig | manifest | index | dockerManifest](t *testing.T, data []byte) (document T) {
	t.Helper()
	if err := json.Unmarshal(data, &document); err != nil {
		t.Fatal(err)
	}
	return document
}

func TestArchiveLeadsFromBothIndexesToTheBinary(t *testing.T) {
	img := image{reference{"nodeagent", "latest"}, "arm64", []byte("program"), []byte("roots")}
	archive, err := img.archive()
	if err != nil {
		t.Fatal(err)
	}
	if again, _ := img.archive(); !bytes.Equal(archive, again) {
		t.Error("two builds differ")
	}
	files := unpack(t, archive)
	blob := func(d descriptor) []byte {
		data := files[d.path()].data
		if digest(data) != d.Digest || len(data) != d.Size {
			t.Fatalf("blob does not match %+v", d)
		}
		return data
	}

	top := decode[index](t, files["index.json"].data).Manifests[0]
	if got := top.Annotations["io.containerd.image.name"]; got != "docker.io/library/nodeagent:latest" {
		t.Errorf("containerd would call the image %q", got)
	}
	m := decode[manifest](t, blob(top))
	config := decode[imageConfig](t, blob(m.Config))
	if config.Architecture != "arm64" || config.RootFS.DiffIDs[0] != m.Layers[0].Digest {
		t.Errorf("config = %+v", config)
	}
	root := unpack(t, blob(m.Layers[0]))
	if e := root["nodeagent"]; string(e.data) != "program" || e.mode != 0o755 {
		t.Errorf("binary = %+v", e)
	}
	if got := string(root["etc/ssl/certs/ca-certificates.crt"].data); got != "roots" {
		t.Errorf("certificates = %q", got)
	}
	docker := decode[dockerManifest](t, files["manifest.json"].data)[0]
	if docker.Config != m.Config.path() || docker.Layers[0] != m.Layers[0].path() || docker.RepoTags[0] != "nodeagent:latest" {
		t.Errorf("manifest.json = %+v", docker)
	}
}

func TestDockerfileHasTheSameSettings(t *testing.T) {
	dockerfile, err := os.ReadFile("../../Dockerfile")
	if err != nil {
		t.Fatal(err)
	}
	entrypoint, _ := json.Marshal(runSettings.Entrypoint)
	cmd, _ := json.Marshal(runSettings.Cmd)
	for _, line := range []string{"ENV " + strings.Join(runSettings.Env, " "), "ENTRYPOINT " + string(entrypoint), "CMD " + string(cmd)} {
		if !bytes.Contains(dockerfile, []byte("\n"+line+"\n")) {
			t.Errorf("the Dockerfile lacks %q", line)
		}
	}
}

func TestQualifiedNames(t *testing.T) {
	for name, want := range map[string]string{
		"nodeagent":                  "docker.io/library/nodeagent:latest",
		"team/nodeagent:v1":          "docker.io/team/nodeagent:v1",
		"localhost/nodeagent":        "localhost/nodeagent:latest",
		"example.com:5000/a/b:1.2-x": "example.com:5000/a/b:1.2-x",
	} {
		if r, err := parseReference(name); err != nil || r.qualified() != want {
			t.Errorf("%s: got %s, %v; want %s", name, r.qualified(), err, want)
		}
	}
	if _, err := parseReference("Node Agent"); err == nil {
		t.Error("accepted a name with a space")
	}
}

func TestFailedBuildLeavesTheOldArchive(t *testing.T) {
	out := filepath.Join(t.TempDir(), "nodeagent.tar")
	if err := writeAtomically(out, []byte("old")); err != nil {
		t.Fatal(err)
	}
	if err := run("main.go", "", "nodeagent", out); err == nil {
		t.Error("packed a text file as the binary")
	}
	if data, _ := os.ReadFile(out); string(data) != "old" {
		t.Errorf("the archive now holds %q", data)
	}
}
