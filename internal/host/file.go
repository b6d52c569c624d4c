package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// WriteFile replaces a file whole, so that a reader or a power cut finds the old content or the new.
// The temporary file starts with a dot, so that watchers of the directory skip it. Its name is fixed, so
// that killed writers leave at most one behind.
func WriteFile(path string, data []byte, perm fs.FileMode) error {
	next, err := openLocked(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".next"))
	if err != nil {
		return err
	}
	defer next.Close()
	if err := next.Truncate(0); err != nil {
		return err
	}
	_, err = next.Write(data)
	if err := errors.Join(err, next.Chmod(perm), next.Sync()); err != nil {
		return err
	}
	if err := os.Rename(next.Name(), path); err != nil {
		return errors.Join(err, os.Remove(next.Name()))
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// openLocked waits for another writer of the file, such as a second keeper during an update.
func openLocked(path string) (*os.File, error) {
	for {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
			return nil, errors.Join(&fs.PathError{Op: "flock", Path: path, Err: err}, file.Close())
		}
		if isAt(file, path) {
			return file, nil
		}
		_ = file.Close() // the other writer has renamed it
	}
}

func isAt(file *os.File, path string) bool {
	opened, _ := file.Stat()
	named, err := os.Stat(path)
	return err == nil && os.SameFile(opened, named)
}
