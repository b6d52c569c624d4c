package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// The images that every node has. There is no registry.
const (
	// BackendImage runs test/backend.
	BackendImage = "lab.local/backend:lab"
	// BusyboxImage has a shell and busybox's tools. With no command it sleeps until SIGTERM.
	BusyboxImage = "lab.local/busybox:lab"
)

// BusyboxImage is the pause image too. A pause process that ignored SIGTERM would stall each power-off for 90 s.
const sleepUntilTerm = "trap exit TERM INT; sleep 2147483647 & wait"

// An archive is an image in a form that `ctr images import` takes. It is held in memory while the lab is awaited,
// where a rebuild cannot tear it.
type archive []byte

type tarEntry struct {
	name    string
	content []byte
	link    string
	// writableDir makes it a directory in which every user may write.
	writableDir bool
}

func copyArchives(paths []string) ([]archive, error) {
	var copies []archive
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("read image: %w", err)
		}
		copies = append(copies, content)
	}
	return copies, nil
}

func buildImages() ([]archive, error) {
	backend, err := backendImage()
	if err != nil {
		return nil, err
	}
	busybox, err := busyboxImage()
	return []archive{backend, busybox}, err
}

func backendImage() (archive, error) {
	path := cachePath("backend")
	if err := runInstaller("env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w",
		"-o", path, "github.com/nodeagent/nodeagent/test/backend"); err != nil {
		return nil, err
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return dockerArchive(BackendImage, `{"Entrypoint":["/backend"]}`, []tarEntry{{name: "backend", content: program}})
}

func busyboxImage() (archive, error) {
	files, err := busyboxFiles()
	if err != nil {
		return nil, err
	}
	return dockerArchive(BusyboxImage, fmt.Sprintf(`{"Env":["PATH=/bin"],"Cmd":["/bin/sh","-c",%q]}`, sleepUntilTerm), files)
}

func busyboxFiles() ([]tarEntry, error) {
	path := filepath.Join(rootFS(), "usr/bin/busybox")
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	tools, err := output("", path, "--list")
	if err != nil {
		return nil, fmt.Errorf("busybox --list: %w", err)
	}
	files := []tarEntry{{name: "busybox", content: program}}
	for _, tool := range strings.Fields(tools) {
		files = append(files, tarEntry{name: "bin/" + tool, link: "/busybox"})
	}
	return files, nil
}

func dockerArchive(name, configJSON string, files []tarEntry) (archive, error) {
	layer, err := tarOf(files)
	if err != nil {
		return nil, err
	}
	return tarOf([]tarEntry{
		{name: "layer.tar", content: layer},
		{name: "config.json", content: fmt.Appendf(nil,
			`{"architecture":%q,"os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`,
			runtime.GOARCH, configJSON, sha256.Sum256(layer))},
		{name: "manifest.json", content: fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, name)},
	})
}

func tarOf(entries []tarEntry) ([]byte, error) {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, entry := range entries {
		header := tar.Header{Name: entry.name, Mode: 0o755, Size: int64(len(entry.content)), Linkname: entry.link}
		if entry.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		if entry.writableDir {
			header.Typeflag, header.Mode = tar.TypeDir, 0o1777
		}
		if err := writer.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(entry.content); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return buffer.Bytes(), err
}
