package aws

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nodeagent/nodeagent/internal/trigger"
)

var (
	noon   = time.Date(2026, 3, 5, 12, 0, 0, 0, time.UTC)
	judges = []func([]byte, time.Time) (*trigger.Notice, error){spot{}.judge, rebalance{time.Hour}.judge, schedule{leadTime: time.Hour}.judge}
	sample = []string{
		`{"action":"terminate","time":"2026-03-05T12:02:00Z"}`,
		`{"noticeTime":"2026-03-05T12:00:00Z"}`,
		`[{"Code":"instance-stop","State":"active","NotBefore":"5 Mar 2026 12:30:00 GMT","NotAfter":"5 Mar 2026 14:30:00 GMT"}]`,
		"Warmed:Stopped",
	}
)

// checkAnyBody holds for whatever the metadata service may say.
func checkAnyBody(t *testing.T, body []byte) {
	for _, judge := range judges {
		n, _ := judge(body, noon)
		if n != nil && (!json.Valid(body) || len(n.Reason) > 120 || strings.ContainsAny(n.Reason, "\n\"") || !n.Deadline.IsZero() && !n.Deadline.After(noon)) {
			t.Fatalf("%q gives %+v", body, n)
		}
	}
	if to, err := parseHeading(body); (to == 0) != (err != nil) {
		t.Fatalf("%q gives %v, %v", body, to, err)
	}
}

func TestDamagedNotices(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		body := []byte(sample[random.IntN(len(sample))])
		body[random.IntN(len(body))] = byte(random.IntN(128))
		if random.IntN(4) == 0 {
			body = body[:random.IntN(len(body))]
		}
		checkAnyBody(t, body)
	}
	for _, body := range []string{`{}`, `null`, `{"action":"terminate"}`, `{"action":"sing","time":"2026-03-05T12:02:00Z"}`, `<html>`} {
		for _, judge := range judges[:2] {
			if n, err := judge([]byte(body), noon); n != nil || err == nil {
				t.Errorf("%s gives %+v, %v", body, n, err)
			}
		}
	}
}

func TestTheEarliestActiveEventWins(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 2000 {
		var (
			events   []string
			earliest time.Time
			broken   bool
		)
		now := noon.AddDate(0, 0, random.IntN(400))
		for range random.IntN(5) {
			at := now.Add(time.Duration(10+random.IntN(7200)) * time.Second)
			state := []string{"active", "active", "canceled", "completed", "unheard-of"}[random.IntN(5)]
			layout := []string{eventTimeLayout, "02 Jan 2006 15:04:05 GMT"}[random.IntN(2)]
			events = append(events, fmt.Sprintf(`{"Code":"system-reboot","State":%q,"NotBefore":%q}`, state, at.Format(layout)))
			broken = broken || state == "unheard-of"
			if state == "active" && at.Sub(now) <= time.Hour && (earliest.IsZero() || at.Before(earliest)) {
				earliest = at
			}
		}
		body := "[" + strings.Join(events, ",") + "]"
		n, err := schedule{leadTime: time.Hour}.judge([]byte(body), now)
		if (err != nil) != broken || (n == nil) != earliest.IsZero() || n != nil && !n.Deadline.Equal(earliest.Add(-margin)) {
			t.Fatalf("at %v, %s gives %+v, %v", now, body, n, err)
		}
	}
}

func FuzzNotices(f *testing.F) {
	for _, body := range sample {
		f.Add([]byte(body))
	}
	f.Fuzz(checkAnyBody)
}
