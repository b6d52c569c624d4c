package conntrack

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestPayloadOverAWholeLife(t *testing.T) {
	for name, c := range map[string]struct {
		state          uint8
		sent, received Counter
		payload        bool
	}{
		"SYN, SYN-ACK, ACK, RST":   {tcpClose, Counter{3, 60 + 52 + 52}, Counter{1, 60}, false},
		"reset without a socket":   {tcpClose, Counter{3, 60 + 52 + 52}, Counter{2, 60 + 40}, false},
		"repeated SYNs":            {tcpTimeWait, Counter{6, 3*60 + 3*52}, Counter{3, 2*60 + 52}, false},
		"no options but MSS":       {tcpTimeWait, Counter{4, 44 + 3*40}, Counter{2, 44 + 40}, false},
		"eight bytes, still open":  {tcpEstablished, Counter{3, 60 + 52 + 60}, Counter{2, 60 + 52}, true},
		"PING and PONG":            {tcpTimeWait, Counter{6, 60 + 5*52 + 4}, Counter{4, 60 + 3*52 + 4}, true},
		"small, and no timestamps": {tcpTimeWait, Counter{6, 52 + 5*40 + 16}, Counter{4, 52 + 3*40 + 16}, true},
	} {
		f := Flow{Protocol: TCP, status: statusAssured, HasCounters: true, state: c.state, Sent: c.sent, Received: c.received}
		if f.carriedPayload() != c.payload {
			t.Errorf("%s: want payload %v", name, c.payload)
		}
	}
}

func TestUpkeepBetweenReadings(t *testing.T) {
	for name, c := range map[string]struct {
		a, b   Counter
		upkeep bool
	}{
		"probes":                      {Counter{2, 104}, Counter{2, 104}, true},
		"one-byte probes":             {Counter{2, 82}, Counter{2, 104}, true},
		"a trickle of single bytes":   {Counter{2, 106}, Counter{2, 104}, false},
		"twelve bytes, no timestamps": {Counter{1, 52}, Counter{1, 40}, false},
	} {
		if onlyUpkeep(c.a, c.b) != c.upkeep || onlyUpkeep(c.b, c.a) != c.upkeep {
			t.Errorf("%s: want upkeep %v", name, c.upkeep)
		}
	}
}

func TestLateAcknowledgementRevealsARequest(t *testing.T) {
	turn := asked.next(Counter{1, 152}, Counter{1, 252})
	if probe := (Counter{1, 52}); turn.afterUpkeep(probe, probe) != answered || turn.afterUpkeep(Counter{}, probe) != asked {
		t.Error("a lone ACK from the server, and only that, must end a lull")
	}
}

func TestRecordsAgreeWithAMap(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	var table records
	model := map[uint32]bool{}
	for reading := range uint8(200) {
		for key := range model {
			if key%4 == uint32(reading)%4 {
				delete(model, key)
			} else if found := table.find(key, 0); found != nil {
				found.reading = reading
			} else {
				t.Fatalf("reading %d lost %d", reading, key)
			}
		}
		for range reading {
			key := r.Uint32() | 1<<8
			model[key] = true
			table.add(record{key: key, reading: reading})
		}
		if table.sweep(reading); table.used != len(model) {
			t.Fatalf("reading %d: %d records, want %d", reading, table.used, len(model))
		}
	}
}

func TestFlowPastTheBoundStaysInUse(t *testing.T) {
	j, now := newJudge(time.Minute), time.Now()
	f := Flow{Protocol: UDP, HasCounters: true, hasTimeout: true}
	for f.ID = 1; f.ID < 300_000; f.ID++ {
		j.verdict(&f, now, true)
	}
	j.verdict(&f, now, true)
	later := now.Add(2 * time.Minute)
	if v := j.verdict(&f, later, true); v.activity != Busy {
		t.Errorf("past the bound: %+v", v)
	}
	f.ID = 1
	if v := j.verdict(&f, later, true); v.activity != Idle {
		t.Errorf("within the bound: %+v", v)
	}
}

func TestUsualGapAndPause(t *testing.T) {
	base := time.Unix(1_800_000_000, 0)
	every := func(step time.Duration, n int) (offsets []time.Duration) {
		for i := range n {
			offsets = append(offsets, time.Duration(i)*step)
		}
		return offsets
	}
	const s = time.Second
	for name, c := range map[string]struct {
		offsets    []time.Duration
		arrivals   int
		gap, pause time.Duration
	}{
		"steady":        {every(10*time.Millisecond, 1000), 1000, 9990 * time.Microsecond, 0},
		"few":           {every(3*s, 10), 10, 12 * s, 3 * s},
		"two pauses":    {every(30*s, 3), 3, 40 * s, 0},
		"uneven":        {[]time.Duration{0, 40 * s, 45 * s, 65 * s, 75 * s}, 5, 24 * s, 10 * s},
		"past a window": {every(2*s, 200), 60, 118 * s / 60, 2 * s},
	} {
		var h history
		// The second reading has forgotten the older half.
		for _, offsets := range [][]time.Duration{c.offsets, c.offsets[len(c.offsets)/2:]} {
			h.beginReading()
			for _, i := range rand.New(rand.NewPCG(7, 8)).Perm(len(offsets)) {
				h.add(base.Add(offsets[i]).UnixNano())
			}
		}
		last := base.Add(c.offsets[len(c.offsets)-1])
		for now, arrivals := range map[time.Time]int{last: c.arrivals, last.Add(time.Hour): 0} {
			var got Summary
			h.describe(&got, now)
			if want := (Summary{Arrivals: arrivals, LastArrival: last, UsualGap: c.gap, UsualPause: c.pause}); got != want {
				t.Errorf("%s: got %+v, want %+v", name, got, want)
			}
		}
	}
}
