package conntrack

import "maps"

// mostRecords bounds the memory of a Meter to some 25 MB.
const mostRecords = 1 << 18

// flowKey has the start, since the kernel may give a later flow the same ID.
type flowKey struct {
	id    uint32
	start int64
}

func (f *Flow) key() flowKey { return flowKey{f.ID, f.start} }

// record is what is remembered of an open flow. Its counters and clock wrap round; only differences are used.
type record struct {
	sentBytes, receivedBytes     uint32
	lastPayload                  uint32 // in ticks
	sentPackets, receivedPackets uint16
	turn                         turn
	reading                      uint8 // the last that saw the flow
	talk                         talk
}

// keep saves the record of a flow that this reading does not watch, as a later one may.
func (j *judge) keep(f *Flow) {
	if r, known := j.records[f.key()]; known && !f.finished() {
		r.reading = j.reading
		j.records[f.key()] = r
	}
}

// sweep forgets the flows that this reading did not see.
func (j *judge) sweep() {
	maps.DeleteFunc(j.records, func(_ flowKey, r record) bool { return r.reading != j.reading })
	if len(j.records) == 0 {
		j.records = map[flowKey]record{} // a map does not shrink
	}
}
