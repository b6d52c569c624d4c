// Command image packs the agent into a container image archive, with no container engine.
// The same inputs give the same bytes.
package main

import (
	"bytes"
	"crypto/x509"
	"debug/buildinfo"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// systemBundles are the places where Debian, Fedora, SUSE and Alpine or macOS keep their CAs.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

func main() {
	certs := flag.String("certs", "", "a PEM bundle of CA certificates (default: this machine's)")
	name := flag.String("name", "nodeagent:latest", "the image's name and tag")
	out := flag.String("out", "dist/nodeagent.tar", "the archive to write")
	flag.Parse()
	if err := run(flag.Args(), *certs, *name, *out); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
	fmt.Printf("%s holds %s\n", *out, *name)
}

func run(binaries []string, certs, name, out string) error {
	if len(binaries) == 0 {
		return errors.New("name a static Linux binary for each architecture, after the flags")
	}
	var img image
	var err error
	if img.name, err = parseReference(name); err != nil {
		return err
	}
	for _, path := range binaries {
		var p program
		if p.binary, err = os.ReadFile(path); err != nil {
			return err
		}
		if p.arch, err = architecture(p.binary); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if slices.ContainsFunc(img.programs, func(other program) bool { return other.arch == p.arch }) {
			return fmt.Errorf("%s is a second binary for %s", path, p.arch)
		}
		img.programs = append(img.programs, p)
	}
	if img.certs, err = readCerts(certs); err != nil {
		return err
	}
	archive, err := img.archive()
	if err != nil {
		return err
	}
	return writeAtomically(out, archive)
}

// architecture reads the target from the binary, so that the image cannot name another.
func architecture(binary []byte) (string, error) {
	info, err := buildinfo.Read(bytes.NewReader(binary))
	if err != nil {
		return "", err
	}
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	if settings["GOOS"] != "linux" {
		return "", errors.New("not built for Linux: use make build")
	}
	return settings["GOARCH"], nil
}

func readCerts(path string) ([]byte, error) {
	candidates := systemBundles
	if path != "" {
		candidates = []string{path}
	}
	for _, candidate := range candidates {
		pem, err := os.ReadFile(candidate)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if !x509.NewCertPool().AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", candidate)
		}
		return pem, nil
	}
	return nil, fmt.Errorf("no CA certificates at %v: install ca-certificates, or set CA_CERTS", candidates)
}

// writeAtomically never lets a reader see half an archive.
func writeAtomically(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	tmp, err := os.CreateTemp(filepath.Dir(path), ".image-*")
	if err != nil {
		return err
	}
	defer os.Remove(tmp.Name())
	_, err = tmp.Write(data)
	if err := errors.Join(err, tmp.Chmod(0o644), tmp.Close()); err != nil {
		return err
	}
	return os.Rename(tmp.Name(), path)
}
