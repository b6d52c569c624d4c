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
	name reference
	// programs has one for each architecture.
	programs []program
	certs    []byte
}

type program struct {
	arch   string
	binary []byte
}

type platform struct {
	Architecture string `json:"architecture"`
	OS           string `json:"os"`
}

type runConfig struct{ Env, Entrypoint, Cmd []string }

type imageConfig struct {
	platform
	Created time.Time `json:"created"`
	Config  runConfig `json:"config"`
	RootFS  rootFS    `json:"rootfs"`
}

type rootFS struct {
	Type    string   `json:"type"`
	DiffIDs []string `json:"diff_ids"`
}

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int               `json:"size"`
	Platform    platform          `json:"platform,omitzero"`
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

// blobs are the files of an image layout that are named by their digest.
type blobs []entry

func (b *blobs) add(kind string, data []byte) descriptor {
	d := descriptor{MediaType: mediaTypePrefix + kind, Digest: digest(data), Size: len(data)}
	*b = append(*b, entry{d.path(), 0o644, data})
	return d
}

// archive returns an OCI image layout that also has Docker's manifest.json. That file knows nothing
// of architectures, so it names only the first.
func (img image) archive() ([]byte, error) {
	files := blobs{{"blobs/", 0o755, nil}, {"blobs/sha256/", 0o755, nil}}
	var manifests []descriptor
	var docker dockerManifest
	for _, p := range img.programs {
		layerTar, err := pack([]entry{
			{"etc/", 0o755, nil},
			{"etc/ssl/", 0o755, nil},
			{"etc/ssl/certs/", 0o755, nil},
			{"etc/ssl/certs/ca-certificates.crt", 0o644, img.certs},
			{"nodeagent", 0o755, p.binary},
		})
		if err != nil {
			return nil, err
		}
		layer := files.add("layer.v1.tar", layerTar)
		on := platform{Architecture: p.arch, OS: "linux"}
		config := files.add("config.v1+json", encode(imageConfig{
			platform: on, Created: time.Unix(0, 0).UTC(), Config: runSettings,
			RootFS: rootFS{Type: "layers", DiffIDs: []string{layer.Digest}},
		}))
		m := files.add("manifest.v1+json", encode(manifest{2, mediaTypePrefix + "manifest.v1+json", config, []descriptor{layer}}))
		m.Platform = on
		manifests = append(manifests, m)
		if docker == nil {
			docker = dockerManifest{{config.path(), []string{img.name.String()}, []string{layer.path()}}}
		}
	}
	top := manifests[0]
	if len(manifests) > 1 {
		top = files.add("index.v1+json", encodeIndex(manifests...))
	}
	top.Annotations = map[string]string{
		"io.containerd.image.name":          img.name.qualified(),
		"org.opencontainers.image.ref.name": img.name.tag,
	}
	return pack(append(files,
		entry{"index.json", 0o644, encodeIndex(top)},
		entry{"manifest.json", 0o644, encode(docker)},
		entry{"oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`)},
	))
}

func encodeIndex(manifests ...descriptor) []byte {
	return encode(index{2, mediaTypePrefix + "index.v1+json", manifests})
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
