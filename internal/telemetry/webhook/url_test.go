package webhook

import (
	"math/rand/v2"
	"net"
	"net/url"
	"strings"
	"syscall"
	"testing"
)

func TestAFileThatCannotHoldAURLIsRefusedAtOnce(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mkfifo(dir+"/pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{dir: "not a regular file", dir + "/pipe": "not a regular file", dir + "/" + secret: "no such file"} {
		if _, err := readURL(path); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), dir) {
			t.Errorf("%s: got %v, want %q without the path", path, err, want)
		}
	}
}

func TestAFailedLookUpDoesNotNameTheHost(t *testing.T) {
	err := withoutURL(&url.Error{URL: secret, Err: &net.OpError{Err: &net.DNSError{Name: secret}}})
	if got := err.Error(); strings.Contains(got, secret) || !strings.Contains(got, "resolved") {
		t.Error(got)
	}
}

func checkURL(t *testing.T, content string) {
	target, err := parseURL(content)
	if err != nil && strings.Contains(err.Error(), secret) || err == nil && (!strings.HasPrefix(target.Scheme, "http") || strings.ContainsAny(target.String(), " \r\n")) {
		t.Errorf("%q gave %v, %v", content, target, err)
	}
}

func TestAnyContentGivesAPlainURLOrADiscreetError(t *testing.T) {
	pieces := []string{"https://", "http://", secret, "/", ":", "%", "[", "@", "?", "\r\n", " ", "\uFEFF", "\x00", "\xff"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		content := pieces[random.IntN(3)]
		for range random.IntN(6) {
			content += pieces[random.IntN(len(pieces))]
		}
		checkURL(t, content)
	}
}

func FuzzParseURL(f *testing.F) {
	f.Add("\uFEFFhttps://127.0.0.1/" + secret + "\r\n")
	f.Fuzz(checkURL)
}
