package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/host"
)

const (
	fileName    = "journal.json"
	asideSuffix = ".unread-"
	maxSize     = 4 << 20
)

var errTooLarge = fmt.Errorf("the journal is larger than %d MiB", maxSize>>20)

// Journal is the record in memory and its file. A file that cannot be read or written never stops
// a drain: the journal says so once and goes on in memory.
type Journal struct {
	log *slog.Logger

	mu     sync.Mutex
	path   string // empty: memory only
	record Record
	err    error
}

// InMemory returns a journal that keeps no file.
func InMemory() *Journal { return &Journal{record: Record{Version: version}} }

// Open reads the journal in dir. A file that it cannot use is renamed and never overwritten.
func Open(dir string, log *slog.Logger) *Journal {
	path := filepath.Join(dir, fileName)
	j := &Journal{log: log, path: path, record: Record{Version: version}}
	record, err := Read(dir)
	if err == nil {
		j.record = record
		return j
	}
	aside := fmt.Sprint(path, asideSuffix, time.Now().UnixNano())
	if renameErr := os.Rename(path, aside); renameErr != nil {
		j.path, aside = "", path
		j.err = fmt.Errorf("the journal cannot be used, so targets are not restored after a reboot: %w", err)
	}
	log.Error("starting with an empty journal: check by hand that this node is in its load balancers", "cause", err, "kept", aside)
	return j
}

// SetAside returns the files in dir that Open could not use.
func SetAside(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // no directory, no files
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), fileName+asideSuffix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// Read returns the record in dir, and changes nothing. No file is an empty record.
func Read(dir string) (Record, error) {
	file, err := os.Open(filepath.Join(dir, fileName))
	if errors.Is(err, fs.ErrNotExist) {
		return Record{Version: version}, nil
	}
	if err != nil {
		return Record{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return Record{}, err
	}
	return parse(data)
}

func parse(data []byte) (Record, error) {
	if len(data) > maxSize {
		return Record{}, errTooLarge
	}
	var record Record
	err := json.Unmarshal(data, &record)
	if err == nil {
		// Some times can be read but not written, and would fail every later write.
		_, err = json.Marshal(record)
	}
	switch {
	case record.Version > version:
		return Record{}, fmt.Errorf("the journal has format %d, from a newer nodeagent; this one reads format %d", record.Version, version)
	case err != nil:
		return Record{}, fmt.Errorf("the journal is damaged: %w", err)
	case record.Version < 1:
		return Record{}, errors.New("the journal is damaged: it names no format")
	}
	return record, nil
}

// Record returns the current record. What Drain and Last point to is replaced, never changed.
func (j *Journal) Record() Record {
	j.mu.Lock()
	defer j.mu.Unlock()
	record := j.record
	record.Removals = slices.Clone(record.Removals)
	return record
}

// Update changes the record, and returns once it is on the disk.
func (j *Journal) Update(change func(*Record)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.record)
	if j.path == "" {
		return
	}
	err := j.write()
	if err != nil {
		err = fmt.Errorf("the journal cannot be written, so targets are not restored after a reboot: %w", err)
		if j.err == nil {
			j.log.Error(err.Error())
		}
	}
	j.err = err
}

// Err says why the file does not hold the record, if it does not.
func (j *Journal) Err() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.err
}

// encode never makes a file that parse would refuse. The report gives way to what an undo needs.
func encode(record Record) ([]byte, error) {
	data, err := json.MarshalIndent(record, "", "  ")
	switch data = append(data, '\n'); {
	case err != nil || len(data) <= maxSize:
		return data, err
	case record.Last != nil:
		record.Last = nil
		return encode(record)
	}
	return nil, errTooLarge
}

func (j *Journal) write() error {
	data, err := encode(j.record)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(j.path), 0o700); err != nil {
		return err
	}
	return host.WriteFile(j.path, data, 0o600)
}
