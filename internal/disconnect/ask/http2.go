package ask

import "encoding/binary"

// The types of HTTP/2's frames.
const (
	frameData = iota
	frameHeaders
	framePriority
	frameReset
	frameSettings
	framePush
	framePing
	frameGoAway
	frameWindow
	frameContinuation
	framePriorityUpdate = 0x10
)

const (
	frameHeaderSize = 9
	endHeaders      = 0x4
	// answersOfProof is how many requests must be seen to get their responses.
	answersOfProof = 2
)

// goAway names the highest stream that there can be as the last, and no error. So the client finishes
// every request that it has sent, and makes the next ones on a new connection.
var goAway = []byte{0, 0, 8, frameGoAway, 0, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 0}

// http2 follows the frames of a connection that it joins at any point.
//
// It guesses that a packet starts with a frame, and starts again at the first frame that is not valid.
// Frames in a body would pass that test, so it also wants the server to answer the very streams that
// the client has just opened.
type http2 struct {
	client, server frames
	// The client has been seen to open all of its streams from first to last.
	first, last uint32
	answered    uint32
	answers     int
	// leaving means that a GOAWAY has been sent already.
	leaving bool
}

// frames is one direction.
type frames struct {
	header [frameHeaderSize]byte
	have   int
	// left is what remains of the frame's payload.
	left int
	// continued is the stream whose headers go on in the next frame, so that nothing may come between.
	continued uint32
}

type frame struct {
	size        int
	kind, flags byte
	stream      uint32
}

func (h *http2) side(fromClient bool) *frames {
	if fromClient {
		return &h.client
	}
	return &h.server
}

// lose forgets the proof, and the place in one direction.
func (h *http2) lose(fromClient bool) {
	*h.side(fromClient) = frames{}
	*h = http2{client: h.client, server: h.server}
}

// missed is for bytes that have passed unseen.
func (h *http2) missed(fromClient bool, count int) {
	if side := h.side(fromClient); count <= side.left {
		side.left -= count
	} else {
		h.lose(fromClient)
	}
}

// read takes one end's next bytes.
func (h *http2) read(fromClient bool, data []byte) {
	for side := h.side(fromClient); ; {
		skipped := min(side.left, len(data))
		copied := copy(side.header[side.have:], data[skipped:])
		side.left, side.have, data = side.left-skipped, side.have+copied, data[skipped+copied:]
		if side.have < frameHeaderSize {
			return
		}
		b := side.header[:]
		f := frame{int(binary.BigEndian.Uint32(b) >> 8), b[3], b[4], binary.BigEndian.Uint32(b[5:])}
		if !f.isValid() || (f.kind == frameContinuation) != (side.continued != 0) || side.continued != 0 && side.continued != f.stream {
			h.lose(fromClient)
			return
		}
		side.have, side.left, side.continued = 0, f.size, 0
		if (f.kind == frameHeaders || f.kind == framePush || f.kind == frameContinuation) && f.flags&endHeaders == 0 {
			side.continued = f.stream
		}
		h.note(fromClient, f)
	}
}

func (h *http2) note(fromClient bool, f frame) {
	switch {
	case f.kind == frameGoAway:
		h.leaving = h.answers > 0
	case f.kind != frameHeaders || f.stream%2 == 0:
	case fromClient && f.stream == h.last+2 && h.last != 0:
		h.last = f.stream
	case fromClient && f.stream > h.last:
		h.first, h.last = f.stream, f.stream
	case !fromClient && h.first <= f.stream && f.stream <= h.last && f.stream > h.answered:
		h.answered = f.stream
		h.answers++
	}
}

// betweenFrames reports whether it is certain that the server could send any frame now.
func (h *http2) betweenFrames() bool {
	return h.answers >= answersOfProof && h.server.have == 0 && h.server.left == 0 && h.server.continued == 0
}

// isValid is stricter than RFC 9113, which has unknown types and flags ignored.
func (f frame) isValid() bool {
	const ack, endStream, padded, priority = 0x1, 0x1, 0x8, 0x20
	onStream, only := f.stream != 0, func(flags byte) bool { return f.flags&^flags == 0 && f.stream < 1<<31 }
	switch f.kind {
	case frameData:
		return onStream && only(endStream|padded)
	case frameHeaders:
		return onStream && only(endStream|endHeaders|padded|priority)
	case framePriority:
		return onStream && only(0) && f.size == 5
	case frameReset:
		return onStream && only(0) && f.size == 4
	case frameSettings:
		return !onStream && only(ack) && f.size%6 == 0
	case framePush:
		return onStream && only(endHeaders|padded)
	case framePing:
		return !onStream && only(ack) && f.size == 8
	case frameGoAway:
		return !onStream && only(0) && f.size >= 8
	case frameWindow:
		return only(0) && f.size == 4
	case frameContinuation:
		return onStream && only(endHeaders)
	case framePriorityUpdate:
		return !onStream && only(0) && f.size >= 4
	}
	return false
}
