package cli

import (
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

const sheetWidth = 80

// sheet is plain text that is printed once. Whatever goes into it is wrapped, and loses the
// characters that a terminal would act on.
type sheet struct{ text strings.Builder }

// put writes the lead, and then the text with its further lines under its first.
func (s *sheet) put(lead, text string) {
	line := []rune(s.harmless(lead))
	line = line[:min(len(line), sheetWidth/2)]
	indent := len(line)
	fresh := true
	flush := func() {
		s.text.WriteString(strings.TrimRight(string(line), " ") + "\n")
		line, fresh = []rune(strings.Repeat(" ", indent)), true
	}
	for _, field := range strings.Fields(s.harmless(text)) {
		word := []rune(field)
		if !fresh && len(line)+1+len(word) > sheetWidth {
			flush()
			// A long name is of more use in one piece than in line.
			if len(word) <= sheetWidth {
				line = line[:min(indent, sheetWidth-len(word))]
			}
		}
		if !fresh {
			line = append(line, ' ')
		}
		for len(line)+len(word) > sheetWidth {
			room := sheetWidth - len(line)
			line, word = append(line, word[:room]...), word[room:]
			flush()
		}
		line, fresh = append(line, word...), false
	}
	flush()
}

func (s *sheet) heading(text string) {
	s.text.WriteString("\n")
	s.put("", text)
}

func (*sheet) harmless(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r) || r == utf8.RuneError:
			return '?'
		}
		return r
	}, text)
}

func (s *sheet) print(w io.Writer) { _, _ = io.WriteString(w, s.text.String()) }
