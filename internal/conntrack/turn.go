package conntrack

// turn is where a TCP flow stands in an exchange of requests and answers.
type turn uint8

const (
	// unknownTurn also covers streams: more from the server, with no new request.
	unknownTurn turn = iota
	// asked means that a request may be waiting for its answer.
	asked
	answered
)

// next follows the payload that each end sent between two readings.
//
// When both sent some, the counters do not say who was last: a quick exchange looks much like
// an answer followed by a slow request. But the server acknowledges every request, so if its
// only packet was payload, no request came after it.
func (t turn) next(client, server Counter) turn {
	request, answer := !client.Bare(), server.surelyPayload()
	switch {
	case request && answer && server.Packets == 1:
		return answered
	case request:
		return asked
	case t == asked && answer:
		return answered
	case t == asked:
		return asked
	}
	return unknownTurn
}

// afterUpkeep notices the delayed acknowledgement of a request that came last after all.
// Keep-alive probes differ from it by moving as many packets each way.
func (t turn) afterUpkeep(client, server Counter) turn {
	if t == answered && server.Packets > client.Packets {
		return asked
	}
	return t
}

// firstTurn judges a flow's whole life so far, which gives the order only if the server has sent nothing.
func firstTurn(f *Flow) turn {
	for i := range dialects {
		if d := &dialects[i]; f.Received.asIPv4(f).handshakeOnly(d.segment, d.synAck, f) {
			return asked
		}
	}
	return unknownTurn
}
