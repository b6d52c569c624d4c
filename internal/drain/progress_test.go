package drain

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeagent/nodeagent/internal/traffic"
)

func TestATrendShowsShortRequestsAndStaysBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log progressLog
		var lastUsed time.Time
		sample := func(inUse int) []int {
			time.Sleep(time.Second)
			return log.entrances(map[string]traffic.Verdict{"web": {InUse: inUse, LastUsed: lastUsed}})[0].Trend
		}
		if got := sample(0); got != nil {
			t.Errorf("an unused entrance has the trend %v", got)
		}
		sample(5)
		lastUsed = time.Now()
		sample(0)
		if got := sample(0); !slices.Equal(got, []int{5, 1, 0}) {
			t.Errorf("got %v", got)
		}
		for range 100 {
			sample(1)
		}
		if got := sample(7); len(got) != trendLength || got[trendLength-1] != 7 {
			t.Errorf("got %v", got)
		}
	})
}
