package fleet

import (
	"reflect"
	"testing"

	"github.com/nodeagent/nodeagent/internal/api"
)

func TestSummarize(t *testing.T) {
	got := Summarize(map[string]api.History{
		"a": {{Outcome: api.Drained, Seconds: 10, Slowest: "web", SlowestSeconds: 8}, {Outcome: api.Cancelled, Seconds: 999}},
		"b": {{Outcome: api.Incomplete, Seconds: 300, Problems: []string{"chat", "db"}, Slowest: "chat", SlowestSeconds: 290}},
		"c": {{Outcome: api.Incomplete, Seconds: 20, Problems: []string{"db"}, Slowest: "web", SlowestSeconds: 15}},
		"d": nil,
	})
	want := Summary{
		Nodes: 4, Drains: 4, Outcomes: map[api.Outcome]int{api.Drained: 1, api.Cancelled: 1, api.Incomplete: 2},
		MedianSeconds: 20, LongestSeconds: 300, LongestNode: "b",
		Problems: []Culprit{{"db", 2, 0}, {"chat", 1, 0}}, Slowest: []Culprit{{"chat", 1, 290}, {"web", 2, 15}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
