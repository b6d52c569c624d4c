// Package outcome lets a drain's result outlive its node, which is off before the next scrape.
//
// The leaving agent creates a Lease that holds a Record. Three agents that are being scraped, the
// reporters, watch those Leases and export them for an hour.
package outcome

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

const (
	// keptFor is how long a record is reported.
	keptFor = time.Hour

	nameLabel      = "app.kubernetes.io/name"
	componentLabel = "app.kubernetes.io/component"
	recordSelector = nameLabel + "=nodeagent," + componentLabel + "=outcome"
	recordKey      = "nodeagent/outcome"
	maxRecordBytes = 1 << 10
)

// Record is what is kept of a drain that has ended.
type Record struct {
	Node    string         `json:"node"`
	Trigger trigger.Source `json:"trigger"`
	Outcome api.Outcome    `json:"outcome"`
	Ended   time.Time      `json:"ended"`
	Seconds float64        `json:"seconds"`
}

// Of returns a drain's record. It is the same when made again from the journal.
func Of(node string, drain api.Drain) Record {
	ended := drain.Ended.UTC().Truncate(time.Millisecond)
	took := ended.Sub(drain.Started.Truncate(time.Millisecond))
	return Record{Node: node, Trigger: drain.Trigger, Outcome: drain.Outcome, Ended: ended, Seconds: max(took, 0).Seconds()}
}

func (r Record) recent() bool { return time.Since(r.Ended) < keptFor }

// Latest keeps the last record of each node, trigger and outcome.
func Latest(records []Record) []Record {
	kind := func(a, b Record) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Trigger, b.Trigger), cmp.Compare(a.Outcome, b.Outcome))
	}
	sorted := slices.SortedFunc(slices.Values(records), func(a, b Record) int { return cmp.Or(kind(a, b), b.Ended.Compare(a.Ended)) })
	return slices.CompactFunc(sorted, func(a, b Record) bool { return kind(a, b) == 0 })
}

// lease is named so that a list has the oldest first, and a record that is stored twice is there once.
func (r Record) lease() *coordinationv1.Lease {
	encoded, _ := json.Marshal(r) // it fails only after the year 9999
	node := sha256.Sum256([]byte(r.Node))
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name:        fmt.Sprintf("nodeagent-outcome-%013d-%x", r.Ended.UnixMilli(), node[:6]),
			Labels:      labels("outcome"),
			Annotations: map[string]string{recordKey: string(encoded)},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &r.Node},
	}
}

func labels(component string) map[string]string {
	return map[string]string{nameLabel: "nodeagent", componentLabel: component}
}

// word admits the triggers and outcomes of a later release too.
var word = regexp.MustCompile(`^[a-z-]{1,32}$`)

// parse refuses what would make a poor label, as any node may have written it.
func parse(encoded string) (r Record, ok bool) {
	if len(encoded) > maxRecordBytes || json.Unmarshal([]byte(encoded), &r) != nil {
		return Record{}, false
	}
	return r, len(validation.IsDNS1123Subdomain(r.Node)) == 0 && word.MatchString(string(r.Trigger)) &&
		word.MatchString(string(r.Outcome)) && r.Seconds >= 0 && r.Ended.Unix() > 0
}

// expired goes by the API server's clock, so that a node with a wrong one leaves nothing for ever.
func expired(lease *coordinationv1.Lease) bool {
	return time.Since(lease.CreationTimestamp.Time) >= keptFor
}
