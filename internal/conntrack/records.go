package conntrack

// record is what is remembered of an open flow, in 32 bytes. Its counters and clock wrap
// round; only differences are used.
type record struct {
	key                          uint32 // zero in a free slot
	sentBytes, receivedBytes     uint32
	lastPayload                  uint32 // in ticks
	sentPackets, receivedPackets uint16
	check                        uint16 // more bits of the key
	turn                         turn
	reading                      uint8 // the last that saw the flow
	talk                         talk
}

// The table grows in few steps, as each leaves the last one behind as garbage.
// The largest takes 10.5 MB and holds 262,144 flows.
var recordSlots = [...]int{1 << 9, 1 << 14, 5 << 16}

// records is a hash table with linear probing. A Go map of as many flows takes twice the memory.
type records struct {
	slots []record
	used  int
	// fetched only keeps the compiler from dropping the loads in fetch.
	fetched uint32
}

// identify mixes in the start, since the kernel may give a later flow the same ID.
func identify(f *Flow) (key uint32, check uint16) {
	mixed := (uint64(f.ID) ^ uint64(f.start)*0x9e3779b97f4a7c15) * 0xd6e8feb86659fd93
	return max(uint32(mixed>>32), 1), uint16(mixed >> 16)
}

func (t *records) home(key uint32) int { return int(uint64(key) * uint64(len(t.slots)) >> 32) }

func (t *records) after(i int) int {
	if i+1 == len(t.slots) {
		return 0
	}
	return i + 1
}

// slot returns the record with that key, or the free slot where it belongs.
func (t *records) slot(key uint32, check uint16) *record {
	for i := t.home(key); ; i = t.after(i) {
		if r := &t.slots[i]; r.key == 0 || r.key == key && r.check == check {
			return r
		}
	}
}

// fetch brings the flows' slots into the cache. Loads that follow each other wait for memory
// together, where each lookup by itself would wait alone.
func (t *records) fetch(flows []Flow) {
	for i := 0; i < len(flows) && t.used > 0; i++ {
		key, _ := identify(&flows[i])
		t.fetched += t.slots[t.home(key)].key
	}
}

func (t *records) find(key uint32, check uint16) *record {
	if t.used > 0 {
		if r := t.slot(key, check); r.key != 0 {
			return r
		}
	}
	return nil
}

// add drops a record for which there is no room.
func (t *records) add(r record) {
	if t.used >= len(t.slots)*4/5 && !t.grow() {
		return
	}
	*t.slot(r.key, r.check) = r
	t.used++
}

func (t *records) grow() bool {
	for _, size := range recordSlots {
		if old := t.slots; size > len(old) {
			t.slots = make([]record, size)
			for _, r := range old {
				if r.key != 0 {
					*t.slot(r.key, r.check) = r
				}
			}
			return true
		}
	}
	return false
}

// sweep forgets the flows that the given reading did not see.
func (t *records) sweep(reading uint8) {
	for i := range t.slots {
		for t.slots[i].key != 0 && t.slots[i].reading != reading {
			t.remove(i)
		}
	}
	if t.used == 0 {
		t.slots = nil
	}
}

// remove moves later records up, so that no search stops short at the hole.
func (t *records) remove(hole int) {
	size := len(t.slots)
	for i := t.after(hole); t.slots[i].key != 0; i = t.after(i) {
		if (i-t.home(t.slots[i].key)+size)%size >= (i-hole+size)%size {
			t.slots[hole], hole = t.slots[i], i
		}
	}
	t.slots[hole] = record{}
	t.used--
}
