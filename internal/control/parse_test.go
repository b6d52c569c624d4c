package control

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/nodeagent/nodeagent/internal/api"
)

func TestParseRequest(t *testing.T) {
	for value, want := range map[string]*api.Request{
		"": {}, " True\n": {}, "false": nil, `{"force":true,"podSelector":"a!=b"}`: {Force: true, PodSelector: "a!=b"},
	} {
		if got, err := api.ParseRequest(value); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", value, got, err)
		}
	}
	for _, value := range []string{
		"no", "10m", "null", "{", "{}{}", `{"timeout":1}`, `{"timeoutSeconds":-1}`, `{"timeoutSeconds":86401}`, `{"podSelector":"a b"}`,
		`{"gracePeriodSeconds":-1}`, strings.Repeat(" ", 9000),
	} {
		if got, err := api.ParseRequest(value); err == nil {
			t.Errorf("%.40q: got %+v, want an error", value, got)
		}
	}
}

const sampleRequest = `{"id":"a1","timeoutSeconds":600,"force":true,"gracePeriodSeconds":5,"podSelector":"app in (a,b)"}`

// checkParsers holds for any text: nothing panics, and a request that is accepted reads back the same.
func checkParsers(t *testing.T, value string) {
	_, _ = unpack(value)
	request, err := api.ParseRequest(value)
	if err != nil || request == nil {
		return
	}
	if again, err := api.ParseRequest(*request.Value()); err != nil || *again != *request || request.Selector() == nil {
		t.Errorf("%q reads back as %+v, %v", value, again, err)
	}
}

func TestParsersOnDamagedValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	samples := []string{sampleRequest, pack(Answer{Error: "some words"}, maxPacked)}
	for i := range 2000 {
		value := []byte(samples[i%2])
		for range random.IntN(3) {
			value[random.IntN(len(value))] = byte(random.IntN(128))
		}
		checkParsers(t, string(value))
	}
}

func FuzzParsers(f *testing.F) {
	f.Add(sampleRequest)
	f.Add(pack(Answer{Released: true}, maxPacked))
	f.Fuzz(checkParsers)
}

func TestAnyReportFitsOnTheNode(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	text := func() string {
		return strings.Repeat([]string{"a", "é", "\x00", "<"}[random.IntN(4)], random.IntN(1<<random.IntN(13)))
	}
	for range 30 {
		drain := api.Drain{Reason: text(), Outcome: api.Incomplete, Steps: make([]api.Step, 10)}
		for i := range drain.Steps {
			drain.Steps[i] = api.Step{Name: "step", Text: text(), Detail: text()}
		}
		for range random.IntN(200) {
			drain.Notes = append(drain.Notes, text())
		}
		var stored api.Drain
		value := api.LastDrainValue(drain)
		if err := json.Unmarshal([]byte(value), &stored); err != nil || len(value) > 8<<10 || len(stored.Steps) != 10 || stored.Outcome != drain.Outcome {
			t.Fatalf("%d bytes, %d steps, %v", len(value), len(stored.Steps), err)
		}
		if kept := len(stored.Notes); kept < len(drain.Notes) && !strings.Contains(stored.Notes[kept-1], "more") {
			t.Errorf("notes were dropped without a word: %q", stored.Notes[kept-1])
		}
	}
}
