package host

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func TestWritersOfOneFileNeverShowATornOne(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "record")
	var writers sync.WaitGroup
	for _, letter := range []string{"a", "b", "c"} {
		writers.Go(func() {
			for range 30 {
				if err := WriteFile(path, []byte(strings.Repeat(letter, 1000)), 0o644); err != nil {
					t.Error(err)
					return
				}
				if text, _ := os.ReadFile(path); len(text) != 1000 || strings.Count(string(text), string(text[:1])) != 1000 {
					t.Errorf("a reader found %d bytes: %.40q", len(text), text)
					return
				}
			}
		})
	}
	writers.Wait()
	files, _ := os.ReadDir(dir)
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o644 || len(files) != 1 {
		t.Errorf("the directory holds %v, and the file is %v, %v", files, info, err)
	}
}
