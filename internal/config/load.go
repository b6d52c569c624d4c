package config

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"reflect"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the largest settings file, in bytes.
const MaxSize = 1 << 20

// Load reads and validates a settings file.
func Load(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the settings: %w", err)
	}
	defer file.Close()
	return Read(path, file)
}

// Read lays YAML over the defaults and validates the result. Its error names every problem, one to a
// line, and calls the stream name. It stops reading just past MaxSize.
func Read(name string, r io.Reader) (Config, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the settings: %w", err)
	}
	if len(data) > MaxSize {
		return Config{}, report(name, []problem{{text: "larger than the limit of 1 MiB: is this the right file?"}})
	}
	// The YAML library could read these bytes itself, but decoder.tagged and syntaxProblems look at the text too.
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data))
	if err != nil {
		return Config{}, report(name, []problem{{text: err.Error() + ": save the file as UTF-8"}})
	}
	root, problems := parseDocument(text)
	c := Default()
	d := newDecoder(text, reflect.TypeOf(c))
	if root != nil {
		d.decode(root, reflect.ValueOf(&c).Elem(), "")
	}
	if !d.exhausted() {
		d.addWithLines(c.check())
	}
	if err := report(name, append(problems, d.problems...)); err != nil {
		return Config{}, err
	}
	return c, nil
}

// YAML returns every setting, in a form that Read turns back into c.
func (c Config) YAML() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(c); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return out.Bytes(), err
}
