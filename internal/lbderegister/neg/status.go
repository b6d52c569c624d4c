package neg

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

// Whoever can edit a Service can write its annotation, so these bound the calls that one can cause.
const (
	maxStatusBytes = 16 << 10
	maxGroups      = 100
	maxZones       = 16
)

// nodesPort marks the group of a passthrough balancer. It holds nodes, which leave by the label.
const nodesPort = "0"

// location is a group in all its zones. Compute has a resource for each zone, but a replacement
// pod may start in any of them.
type location struct {
	name  string
	zones []string
}

// parseStatus reads the annotation in which the controller names a Service's groups.
func parseStatus(annotation string) ([]location, error) {
	if len(annotation) > maxStatusBytes {
		return nil, fmt.Errorf("it is longer than %d bytes", maxStatusBytes)
	}
	var status struct {
		Groups map[string]string `json:"network_endpoint_groups"`
		Zones  []string          `json:"zones"`
	}
	if err := json.Unmarshal([]byte(annotation), &status); err != nil {
		return nil, fmt.Errorf("it is not the JSON that the controller writes: %w", err)
	}
	delete(status.Groups, nodesPort)
	names, zones := slices.Compact(slices.Sorted(maps.Values(status.Groups))), slices.Compact(slices.Sorted(slices.Values(status.Zones)))
	switch {
	case len(names) > maxGroups || len(zones) > maxZones:
		return nil, fmt.Errorf("it has more than %d groups or %d zones", maxGroups, maxZones)
	case len(names) > 0 && len(zones) == 0:
		return nil, errors.New("it names no zone")
	}
	for _, name := range slices.Concat(names, zones) {
		if !gcpclient.IsName(name) {
			return nil, fmt.Errorf("%.70q is not the name of a group or a zone", name)
		}
	}
	var locations []location
	for _, name := range names {
		locations = append(locations, location{name, zones})
	}
	return locations, nil
}

// ref has the zones in its ID, as that is all that Members gets.
func (l location) ref() lbderegister.GroupRef {
	return lbderegister.GroupRef{Provider: providerName, ID: l.name + "@" + strings.Join(l.zones, ","), Name: l.name}
}

func locate(ref lbderegister.GroupRef) location {
	name, zones, _ := strings.Cut(ref.ID, "@")
	return location{name, strings.Split(zones, ",")}
}
