package ask

import (
	"slices"

	"github.com/nodeagent/nodeagent/internal/netfilter"
)

// packet is one that an editor sees.
type packet struct {
	netfilter.Packet
	edited bool
}

func parsePacket(b []byte) (p packet, ok bool) {
	p.Packet, ok = netfilter.ParsePacket(b)
	return p, ok
}

// distance is how far the sequence number to lies after from. It is negative if it lies before.
func distance(from, to uint32) int { return int(int32(to - from)) }

// overwrite puts text at a sequence number, as far as the packet covers it.
func (p *packet) overwrite(at uint32, text []byte) {
	data, offset := p.Data(), distance(p.Seq, at)
	if offset < len(data) && offset+len(text) > 0 && len(data) > 0 {
		copy(data[max(offset, 0):], text[max(-offset, 0):])
		p.edited = true
	}
}

// prepend puts text before the payload. What then does not fit in limit bytes is left for the server to send again.
func (p *packet) prepend(text []byte, limit int) {
	data := slices.Concat(text, p.Data())
	if excess := p.Size() + len(text) - limit; excess > 0 {
		data, p.Flags = data[:len(data)-excess], p.Flags&^netfilter.FIN
	}
	p.SetData(data)
	p.Seq, p.edited = p.Seq-uint32(len(text)), true
}
