package journal

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

func randomRecord(random *rand.Rand) Record {
	alphabet := []rune("ab \"\\\n\x00<&}é\u2028🙂")
	text := func() string {
		var runes []rune
		for range random.IntN(12) {
			runes = append(runes, alphabet[random.IntN(len(alphabet))])
		}
		return string(runes)
	}
	moment := func() time.Time { return time.Unix(random.Int64N(1<<33), random.Int64N(1e9)).UTC() }
	toss := func() bool { return random.IntN(2) == 0 }
	addrs := []netip.Addr{{}, netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("2001:db8::1")}

	record := Record{Version: version}
	if toss() {
		record.Drain = &Drain{Boot: text(), Started: moment(), Ended: toss(), Final: toss(), Notices: []trigger.Notice{
			{Source: trigger.Source(text()), Reason: text(), Deadline: moment(), Forced: toss(), Permanent: toss(), Replaced: toss()},
		}}
	}
	for range random.IntN(4) {
		record.Removals = append(record.Removals, Removal{
			Provider: text(), Group: text(), GroupName: text(), ID: text(), Port: uint16(random.Uint32()),
			Addr: addrs[random.IntN(len(addrs))], Detail: text(), Pod: text(), SettleSeconds: random.IntN(600),
		})
	}
	if toss() {
		record.Last = &api.Drain{Started: moment(), Notes: []string{text()}, Steps: []api.Step{{Text: text(), Ended: moment()}}}
	}
	return record
}

func TestARecordIsReadWholeOrNotAtAll(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		record := randomRecord(random)
		data, err := encode(record)
		must(t, err)
		if got, err := parse(data); err != nil || !reflect.DeepEqual(got, record) {
			t.Fatalf("seed %d: read %+v and %v from %s", seed, got, err, data)
		}
		torn := data[:random.IntN(len(data)-1)]
		if got, err := parse(torn); err == nil || !reflect.DeepEqual(got, Record{}) {
			t.Fatalf("seed %d: read %+v and %v from %s", seed, got, err, torn)
		}
	}
}

// FuzzParse checks that whatever opens can be written, and then reads the same.
func FuzzParse(f *testing.F) {
	f.Add(format1)
	f.Add([]byte(`{"version":2}`))
	f.Add([]byte(`{"version":1,"drain":{"started":"2026-01-02T03:04:05+24:00"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		record, err := parse(data)
		if err != nil {
			return
		}
		written, err := encode(record)
		must(t, err)
		record, err = parse(written)
		must(t, err)
		if again, _ := encode(record); !bytes.Equal(again, written) {
			t.Errorf("wrote %s and then %s", written, again)
		}
	})
}
