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
	img := image{reference{"nodeagent", "latest"}, []program{{"arm64", []byte("program")}}, []byte("roots")}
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

func TestArchiveHasOneNameForAllArchitectures(t *testing.T) {
	programs := []program{{"amd64", []byte("one")}, {"arm64", []byte("other")}}
	archive, err := image{reference{"nodeagent", "1"}, programs, nil}.archive()
	if err != nil {
		t.Fatal(err)
	}
	files := unpack(t, archive)
	tops := decode[index](t, files["index.json"].data).Manifests
	if len(tops) != 1 || tops[0].Annotations["org.opencontainers.image.ref.name"] != "1" {
		t.Fatalf("index.json has %+v", tops)
	}
	manifests := decode[index](t, files[tops[0].path()].data).Manifests
	if len(manifests) != len(programs) {
		t.Fatalf("the image has %+v", manifests)
	}
	for i, want := range programs {
		layer := decode[manifest](t, files[manifests[i].path()].data).Layers[0]
		binary := unpack(t, files[layer.path()].data)["nodeagent"].data
		if manifests[i].Platform != (platform{want.arch, "linux"}) || !bytes.Equal(binary, want.binary) {
			t.Errorf("%v gets the binary %q, want %q for %s", manifests[i].Platform, binary, want.binary, want.arch)
		}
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
	if err := run([]string{"main.go"}, "", "nodeagent", out); err == nil {
		t.Error("packed a text file as the binary")
	}
	if data, _ := os.ReadFile(out); string(data) != "old" {
		t.Errorf("the archive now holds %q", data)
	}
}
