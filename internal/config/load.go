package config

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"reflect"

	"go.yaml.in/yaml/v3"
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

// Read is Load for a stream, which errors call name. It stops reading just past MaxSize.
func Read(name string, r io.Reader) (Config, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the settings: %w", err)
	}
	return parse(name, data)
}

// Parse lays YAML over the defaults and validates the result. Its error names every problem,
// one to a line.
func Parse(data []byte) (Config, error) { return parse("", data) }

func parse(name string, data []byte) (Config, error) {
	if len(data) > MaxSize {
		return Config{}, report(name, []problem{{text: "larger than the limit of 1 MiB: is this the right file?"}})
	}
	text, problems := cleanText(data)
	if problems != nil {
		return Config{}, report(name, problems)
	}
	root, problems := parseDocument(text)
	c := Default()
	d := newDecoder(text, reflect.TypeOf(c))
	if root != nil {
		d.decode(root, reflect.ValueOf(&c).Elem(), "")
	}
	if !d.exhausted() {
		d.adopt(c.check())
	}
	if err := report(name, append(problems, d.problems...)); err != nil {
		return Config{}, err
	}
	return c, nil
}

// YAML returns every setting, in a form that Parse turns back into c.
func (c Config) YAML() ([]byte, error) {
	var document yaml.Node
	if err := document.Encode(c); err != nil {
		return nil, err
	}
	quoteBlocks(&document)
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(&document); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return out.Bytes(), err
}

// quoteBlocks puts each value on one line. In a block, cleanText would take a line that begins with #
// for a comment.
func quoteBlocks(n *yaml.Node) {
	if n.Style == yaml.LiteralStyle {
		n.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range n.Content {
		quoteBlocks(child)
	}
}
