package fleet

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nodeagent/nodeagent/internal/api"
)

// listedWorkloads is how many each list of a Summary has.
const listedWorkloads = 5

// Summary sums up the drains that the nodes remember.
type Summary struct {
	Nodes    int                 `json:"nodes"`
	Drains   int                 `json:"drains"`
	Outcomes map[api.Outcome]int `json:"outcomes"`
	// The times are of the drains that ran their course.
	MedianSeconds  float64 `json:"medianSeconds"`
	LongestSeconds float64 `json:"longestSeconds"`
	LongestNode    string  `json:"longestNode,omitempty"`
	// Problems are the workloads and entrances that had one most often, and Slowest those whose pods left last.
	Problems []Culprit `json:"problems"`
	Slowest  []Culprit `json:"slowest"`
}

// Culprit is a workload, the number of drains that name it, and for a slow one its longest time.
type Culprit struct {
	Name    string  `json:"name"`
	Drains  int     `json:"drains"`
	Seconds float64 `json:"seconds,omitempty"`
}

// Summarize takes each node's history.
func Summarize(histories map[string]api.History) Summary {
	s := Summary{Nodes: len(histories), Outcomes: map[api.Outcome]int{}}
	problems, slowest := map[string]Culprit{}, map[string]Culprit{}
	var times []float64
	for _, node := range slices.Sorted(maps.Keys(histories)) {
		for _, d := range histories[node] {
			s.Drains++
			if s.Outcomes[d.Outcome]++; d.Outcome == api.Cancelled || d.Outcome == api.Skipped {
				continue
			}
			if times = append(times, d.Seconds); d.Seconds > s.LongestSeconds {
				s.LongestSeconds, s.LongestNode = d.Seconds, node
			}
			for _, name := range d.Problems {
				problems[name] = Culprit{Name: name, Drains: problems[name].Drains + 1}
			}
			if before := slowest[d.Slowest]; d.Slowest != "" {
				slowest[d.Slowest] = Culprit{d.Slowest, before.Drains + 1, max(before.Seconds, d.SlowestSeconds)}
			}
		}
	}
	if slices.Sort(times); len(times) > 0 {
		s.MedianSeconds = times[len(times)/2]
	}
	s.Problems, s.Slowest = worst(problems), worst(slowest)
	return s
}

func worst(all map[string]Culprit) []Culprit {
	sorted := slices.AppendSeq([]Culprit{}, maps.Values(all))
	slices.SortFunc(sorted, func(a, b Culprit) int {
		return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), b.Drains-a.Drains, cmp.Compare(a.Name, b.Name))
	})
	return sorted[:min(len(sorted), listedWorkloads)]
}
