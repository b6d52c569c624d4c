package ask

import (
	"bytes"
	"strconv"
	"strings"
)

// lineEnds is how much of each end of a long line is kept. That covers all that is looked at.
const lineEnds = 48

// part is what comes next in an HTTP/1 message.
type part uint8

const (
	startLine part = iota
	headerLine
	body
	chunkSize
	chunkData
	chunkEnd
	trailerLine
	complete
)

// message finds the end of one HTTP/1 request or response. It is strict: where the two ends could
// disagree about that, it calls the message invalid.
type message struct {
	next part
	// left is what remains of a body or a chunk.
	left int64
	// line has the line so far, without the middle of a long one. lineSize is its real size.
	line     []byte
	lineSize int

	length             int64
	hasLength, chunked bool
	// These are the response's headers that bear on the edit.
	saysClose, saysKeepAlive, signed bool
}

// skip passes over bytes that were not seen, and reports whether they all lay within a body.
func (m *message) skip(count int) bool {
	if m.next != body && m.next != chunkData || int64(count) > m.left {
		return false
	}
	if m.left -= int64(count); m.left == 0 && m.next == body {
		m.next = complete
	} else if m.left == 0 {
		m.next = chunkEnd
	}
	return true
}

// take consumes some of data. If that ends a line, it returns the line and its size, both without CRLF.
func (m *message) take(data []byte) (taken int, line string, size int, ended bool) {
	if taken = int(min(m.left, int64(len(data)))); taken > 0 {
		m.skip(taken)
		return taken, "", 0, false
	}
	if taken = bytes.IndexByte(data, '\n') + 1; taken == 0 {
		taken = len(data)
	}
	for _, b := range data[:taken] {
		if len(m.line) == 3*lineEnds {
			m.line = append(m.line[:lineEnds], m.line[2*lineEnds:]...)
		}
		m.line = append(m.line, b)
	}
	if m.lineSize += taken; data[taken-1] != '\n' {
		return taken, "", 0, false
	}
	// After a bare LF the line keeps it, and so is valid nowhere.
	line, size = strings.TrimSuffix(string(m.line), "\r\n"), m.lineSize-2
	m.line, m.lineSize = m.line[:0], 0
	return taken, line, size, true
}

// header takes in a header line, and returns its name and value in lower case.
func (m *message) header(line string, size int) (name, value string, valid bool) {
	name, value, valid = strings.Cut(strings.ToLower(line), ":")
	value = strings.Trim(value, " \t")
	switch name {
	case "content-length":
		length, err := strconv.ParseUint(value, 10, 62)
		valid = err == nil && !m.hasLength && len(line) == size
		m.length, m.hasLength = int64(length), true
	case "transfer-encoding":
		valid, m.chunked = value == "chunked" && !m.chunked && len(line) == size, true
	case "connection":
		m.saysClose = m.saysClose || strings.Contains(value, "close")
		m.saysKeepAlive = m.saysKeepAlive || value == "keep-alive"
	case "signature", "signature-input":
		m.signed = true
	}
	return name, value, valid && name != "" && !strings.ContainsAny(name, " \t") && !strings.ContainsAny(line, "\r\n")
}

// beginBody is for the empty line after the headers.
func (m *message) beginBody() (valid bool) {
	switch {
	case m.chunked:
		m.next = chunkSize
	case m.length > 0:
		m.next, m.left = body, m.length
	default:
		m.next = complete
	}
	return !m.chunked || !m.hasLength
}

// chunkLine takes in a line of a chunked body.
func (m *message) chunkLine(line string) (valid bool) {
	switch m.next {
	case chunkSize:
		digits, _, _ := strings.Cut(line, ";")
		size, err := strconv.ParseUint(digits, 16, 62)
		if err != nil {
			return false
		}
		if m.next, m.left = chunkData, int64(size); size == 0 {
			m.next = trailerLine
		}
	case chunkEnd:
		m.next = chunkSize
		return line == ""
	case trailerLine:
		if line == "" {
			m.next = complete
		}
	}
	return !strings.ContainsAny(line, "\r\n")
}

// requestMethod returns nothing for any other line than a request's first.
func requestMethod(line string) string {
	method, rest, _ := strings.Cut(line, " ")
	target, version, _ := strings.Cut(rest, " ")
	if target == "" || version != "HTTP/1.1" && version != "HTTP/1.0" || strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "" {
		return ""
	}
	return strings.Clone(method) // so that the target is not kept
}

// responseStatus returns zero for any other line than a response's first.
func responseStatus(line string) int {
	version, rest, _ := strings.Cut(line, " ")
	code, _, _ := strings.Cut(rest, " ")
	status, err := strconv.Atoi(code)
	if err != nil || len(code) != 3 || status < 100 || version != "HTTP/1.1" && version != "HTTP/1.0" || strings.ContainsAny(line, "\r\n") {
		return 0
	}
	return status
}
