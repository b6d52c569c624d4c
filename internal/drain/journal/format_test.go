package journal

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// stored returns what releases have put on users' disks. Never change those files: add another.
func stored(t *testing.T) (files [][]byte) {
	paths, err := filepath.Glob("testdata/format*.json")
	must(t, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		files = append(files, data)
	}
	return files
}

func TestWhatAReleaseStoredOpensWhole(t *testing.T) {
	for _, data := range stored(t) {
		dir := dirWith(t, data)
		j, log := open(dir)
		j.Update(func(*Record) {})
		written, err := os.ReadFile(filepath.Join(dir, fileName))
		must(t, err)
		if !bytes.Equal(written, data) || log.Len() > 0 {
			t.Errorf("logged %q, and wrote back:\n%s", log, written)
		}
	}
}

// A field that no file has could be renamed or dropped unnoticed.
func TestEveryFieldIsInAStoredFile(t *testing.T) {
	isSet := map[string]bool{}
	var visit func(path string, value reflect.Value)
	visit = func(path string, value reflect.Value) {
		isSet[path] = isSet[path] || !value.IsZero()
		path = strings.TrimSuffix(path, ".after") // which has the fields of any drain
		switch value.Kind() {
		case reflect.Pointer:
			if !value.IsNil() {
				visit(path, value.Elem())
			}
		case reflect.Slice:
			for _, element := range value.Seq2() {
				visit(path, element)
			}
		case reflect.Struct:
			for i := range value.NumField() {
				field := value.Type().Field(i)
				if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() && name != "-" {
					visit(path+"."+name, value.Field(i))
				}
			}
		}
	}
	for _, data := range stored(t) {
		record, err := parse(data)
		must(t, err)
		visit("", reflect.ValueOf(record))
	}
	if !isSet[".last.steps.name"] {
		t.Fatal("the files were not looked through")
	}
	for path, set := range isSet {
		if !set {
			t.Errorf("no file in testdata has %s: add one that does", path)
		}
	}
}
