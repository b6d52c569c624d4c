package ask

import (
	"net/http"
	"strings"
)

const (
	closeLine = "Connection: close"
	// exchangesAfterDoubt is how many whole exchanges make up for what may have been a pipeline.
	exchangesAfterDoubt = 8
)

// http1 follows the requests and responses of a connection that it joins at any point.
//
// Bytes that look like a response prove nothing, as a body can hold any. So it first wants a whole
// exchange: a request, a response that starts at the very byte that the request acknowledged, and the
// next request, which acknowledges exactly the end of that response. Only that request's response is edited.
type http1 struct {
	request, response message
	method            string
	status            int
	// responseAt is where the response must start, and requestEnd what it must acknowledge.
	responseAt, requestEnd uint32
	// proven means that last is the response of a whole exchange just before this one.
	proven bool
	last   message
	// asking means that the response has been edited.
	asking bool
	// owed is how many more exchanges it takes before one is proof.
	owed int
	// unfit means that the connection must be left alone for good.
	unfit bool
}

// lose forgets all but what is final.
func (h *http1) lose() { *h = http1{owed: h.owed, unfit: h.unfit} }

// contradict is for bytes that do not fit. Before a request line they may just be the rest of an earlier message.
// So may a request line that nothing has answered, even in a body of HTTP/2.
func (h *http1) contradict() {
	h.unfit = h.unfit || h.method == http.MethodConnect || h.status != 0 || h.proven
	if h.method != "" {
		h.owed = exchangesAfterDoubt
	}
	h.lose()
}

// missed is for bytes that have passed unseen.
func (h *http1) missed(fromClient bool, count int) {
	m := &h.response
	if fromClient {
		m, h.requestEnd = &h.request, h.requestEnd+uint32(count)
	}
	if !m.skip(count) {
		h.lose()
	}
}

// fromClient takes the client's next bytes. serverEnd is the end of what the server has sent.
func (h *http1) fromClient(s span, serverEnd uint32) {
	if h.response.next == complete {
		h.response.line = nil
		*h = http1{proven: true, last: h.response, owed: max(h.owed-1, 0)}
	}
	if h.request.next == startLine && h.request.lineSize == 0 {
		if h.responseAt = s.ack; s.ack != serverEnd {
			h.contradict() // the client does not wait for its answers
			return
		}
	}
	h.requestEnd = s.seq + uint32(len(s.data))
	for data := s.data; len(data) > 0; {
		if h.request.next == complete {
			h.contradict() // a pipeline
			return
		}
		taken, line, size, ended := h.request.take(data)
		if data = data[taken:]; ended && !h.requestLine(line, size) {
			h.contradict()
			return
		}
	}
}

func (h *http1) requestLine(line string, size int) (valid bool) {
	switch m := &h.request; {
	case m.next == startLine:
		h.method, m.next = requestMethod(line), headerLine
		return h.method != "" && h.method != http.MethodConnect
	case m.next != headerLine:
		return m.chunkLine(line)
	case line == "":
		return m.beginBody()
	default:
		_, _, valid = m.header(line, size)
		return valid
	}
}

// fromServer takes the server's next bytes, and returns the edits that ask the client to leave.
func (h *http1) fromServer(s span, mayAsk bool) (edits []edit) {
	begins, wasAsking := h.status == 0 && h.response.lineSize == 0, h.asking
	if h.request.next <= headerLine || begins && s.seq != h.responseAt {
		h.contradict()
		return nil
	}
	for at := 0; at < len(s.data); {
		if h.response.next == complete {
			h.contradict()
			return nil
		}
		taken, line, size, ended := h.response.take(s.data[at:])
		if at += taken; !ended {
			continue
		}
		replace, valid := h.responseLine(line, size, s.ack)
		if !valid {
			h.contradict()
			return nil
		}
		// A line that began in an earlier packet has partly reached the client.
		if replace && (mayAsk || h.asking) && taken == size+2 {
			h.asking = true
			edits = append(edits, edit{s.seq + uint32(at-taken), []byte(closeLine + strings.Repeat(" ", size-len(closeLine)))})
		}
	}
	if h.response.signed && !wasAsking {
		h.asking, edits = false, nil // the signature came after the spare line
	}
	return edits
}

func (h *http1) responseLine(line string, size int, ack uint32) (replace, valid bool) {
	switch m := &h.response; {
	case m.next == startLine:
		h.status, m.next = responseStatus(line), headerLine
		// A final response that comes before the request has ended leaves it open whether the rest is sent.
		answersAll := h.request.next == complete && ack == h.requestEnd
		return false, h.status != 0 && h.status != http.StatusSwitchingProtocols && (h.status < http.StatusOK || answersAll)
	case m.next != headerLine:
		return false, m.chunkLine(line)
	case line != "":
		name, value, valid := m.header(line, size)
		return h.isSpare(name, value) && size >= len(closeLine) && size == len(line), valid
	case h.status < http.StatusOK:
		*m = message{}
		return false, true
	case h.method == http.MethodHead || h.status == http.StatusNoContent || h.status == http.StatusNotModified:
		m.next = complete
		return false, true
	default:
		// With no length, the body ends with the connection.
		return false, (m.hasLength || m.chunked) && m.beginBody()
	}
}

// isSpare reports a header that may give its place to closeLine. The last response shows what later lines to expect.
func (h *http1) isSpare(name, value string) bool {
	switch {
	case !h.proven, h.owed > 0, h.status < http.StatusOK, h.response.saysClose, h.response.signed, h.last.signed:
		return false
	case h.status == http.StatusUnauthorized, h.status == http.StatusProxyAuthRequired:
		return false // NTLM and Negotiate go on over the same connection
	}
	return name == "connection" && value == "keep-alive" || name == "date" && !h.last.saysKeepAlive && !h.asking
}

// midHead reports whether an edited response may have another line that needs it.
func (h *http1) midHead() bool { return h.asking && h.response.next == headerLine }
