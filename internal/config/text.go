package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
)

// cleanText undoes what editors and web pages do to a file, and keeps its line numbers.
// Bytes that are not UTF-8 become U+FFFD: harmless in a comment, and refused in a value.
func cleanText(data []byte) (string, []problem) {
	text := string(data)
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) {
		text = fromUTF16(data, binary.LittleEndian)
	} else if bytes.HasPrefix(data, []byte{0xfe, 0xff}) {
		text = fromUTF16(data, binary.BigEndian)
	}
	text = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(strings.ToValidUTF8(text, "\ufffd"))

	var clean strings.Builder
	number := 0
	for line := range strings.Lines(text) {
		number++
		for _, r := range line {
			if unicode.IsControl(r) && r != '\t' && r != '\n' {
				return "", []problem{{line: number, text: fmt.Sprintf("control character %U: save the file as plain UTF-8 text", r)}}
			}
		}
		if content := strings.TrimLeft(line, " \t"); strings.HasPrefix(content, "#") {
			line = content // YAML trips over a tab even before a comment.
		}
		clean.WriteString(strings.TrimRight(line, " \t\n"))
		clean.WriteByte('\n')
	}
	return clean.String(), nil
}

func fromUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	// A stray last byte means that the file was cut short.
	return string(utf16.Decode(units)) + strings.Repeat("\ufffd", len(data)%2)
}

// parseDocument returns the one document that has content, or nil. Aliases are not expanded.
func parseDocument(text string) (root *yaml.Node, problems []problem) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return root, syntaxProblems(text, err)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			return root, []problem{{line: document.Line, text: "a second YAML document begins here: put all settings in one"}}
		default:
			root = document.Content[0]
		}
	}
}

var tabIndent = regexp.MustCompile(`^[ -]*\t`)

func syntaxProblems(text string, err error) (problems []problem) {
	number := 0
	for line := range strings.Lines(text) {
		if number++; tabIndent.MatchString(line) {
			problems = append(problems, problem{line: number, text: "indented with a tab: YAML allows only spaces"})
		} else if strings.HasPrefix(line, "```") {
			problems = append(problems, problem{line: number, text: "a Markdown fence was pasted in: remove the line"})
		}
	}
	if problems != nil {
		return problems
	}
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	var line int
	if _, err := fmt.Sscanf(message, "line %d:", &line); err == nil {
		_, message, _ = strings.Cut(message, ": ")
	}
	return []problem{{line: line, text: fmt.Sprintf("not valid YAML: %.200s; check the indentation, colons and quotes near here", message)}}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
