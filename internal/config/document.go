package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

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

var (
	lineBreak = regexp.MustCompile(`\r\n|[\n\r\x{85}\x{2028}\x{2029}]`) // as the YAML library counts them
	tabIndent = regexp.MustCompile(`^[ -]*\t`)
)

// syntaxProblems names the common causes that the library's own message does not.
func syntaxProblems(text string, err error) (problems []problem) {
	for i, line := range lineBreak.Split(text, -1) {
		switch at := strings.IndexFunc(line, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }); {
		case at >= 0:
			return []problem{{line: i + 1, text: fmt.Sprintf("control character %U: save the file as plain UTF-8 text", []rune(line[at:])[0])}}
		case tabIndent.MatchString(line):
			problems = append(problems, problem{line: i + 1, text: "indented with a tab: YAML allows only spaces"})
		case strings.HasPrefix(line, "```"):
			problems = append(problems, problem{line: i + 1, text: "a Markdown fence was pasted in: remove the line"})
		case strings.Contains(line, "\u00a0"):
			problems = append(problems, problem{line: i + 1, text: "holds a no-break space: retype its spaces"})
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
