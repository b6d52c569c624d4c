package neg

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestParseStatus(t *testing.T) {
	got, err := parseStatus(`{"network_endpoint_groups":{"80":"web","443":"tls","81":"web"},"zones":["z2","z1","z2"],"new":1}`)
	if want := "[{tls [z1 z2]} {web [z1 z2]}]"; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v, want %s", got, err, want)
	}
	var zones []string
	for i := range maxZones + 1 {
		zones = append(zones, fmt.Sprintf(`"z%d"`, i))
	}
	for status, want := range map[string]string{
		`[]`: "not the JSON",
		`{"network_endpoint_groups":{"80":"web"}}`:                     "no zone",
		`{"network_endpoint_groups":{"80":"../web"},"zones":["z"]}`:    "not the name",
		`{"network_endpoint_groups":{"80":"web"},"zones":["z/x?y=1"]}`: "not the name",
		`{"zones":[` + strings.Join(zones, ",") + `]}`:                 "more than",
		strings.Repeat(" ", maxStatusBytes) + "{}":                     "longer than",
	} {
		if _, err := parseStatus(status); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", status, err, want)
		}
	}
}

// checkStatus holds for any input: what is accepted is one path segment, and survives a GroupRef.
func checkStatus(t *testing.T, status string) (accepted bool) {
	locations, _ := parseStatus(status)
	for _, l := range locations {
		for _, name := range append(slices.Clone(l.zones), l.name) {
			if name == "" || url.PathEscape(name) != name || strings.Contains(name, ".") {
				t.Errorf("%q gave the name %q", status, name)
			}
		}
		if back := locate(l.ref()); !reflect.DeepEqual(back, l) {
			t.Errorf("%v came back as %v", l, back)
		}
	}
	return len(locations) > 0
}

func TestMutatedStatusesYieldOnlySafeNames(t *testing.T) {
	const letters = `az09-/.?#%@,:"\ {}`
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	for range 5000 {
		status := []byte(webStatus)
		for range 1 + random.IntN(2) {
			status[random.IntN(len(status))] = letters[random.IntN(len(letters))]
		}
		if checkStatus(t, string(status)) {
			accepted++
		}
	}
	if accepted < 100 {
		t.Errorf("only %d mutations were accepted, which tests little", accepted)
	}
}

func FuzzParseStatus(f *testing.F) {
	f.Add(webStatus)
	f.Fuzz(func(t *testing.T, status string) { checkStatus(t, status) })
}
