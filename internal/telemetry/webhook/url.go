package webhook

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"
)

const maxURLBytes = 4 << 10

// readURL names neither the file nor its content in an error, as either may be the secret.
func readURL(path string) (*url.URL, error) {
	content, err := readStart(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return nil, fmt.Errorf("the file in webhook.urlFile cannot be read (is the Secret mounted?): %w", err)
	}
	target, err := parseURL(string(content))
	if err != nil {
		return nil, fmt.Errorf("the file in webhook.urlFile %w: it must hold one http or https URL", err)
	}
	return target, nil
}

func readStart(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a pipe would block
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	return io.ReadAll(io.LimitReader(file, maxURLBytes+1))
}

func parseURL(content string) (*url.URL, error) {
	text := strings.TrimSpace(strings.TrimPrefix(content, "\uFEFF"))
	switch {
	case len(content) > maxURLBytes:
		return nil, fmt.Errorf("is longer than %d bytes", maxURLBytes)
	case text == "":
		return nil, errors.New("is empty")
	case !utf8.ValidString(text):
		return nil, errors.New("is not in UTF-8")
	case strings.ContainsFunc(text, unicode.IsSpace):
		return nil, errors.New("has several words or lines")
	}
	target, err := url.Parse(text)
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" {
		return nil, errors.New("holds something else")
	}
	return target, nil
}
