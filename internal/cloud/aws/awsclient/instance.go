package awsclient

import "regexp"

// Instance is the EC2 machine that the agent runs on.
type Instance struct {
	ID, Zone, Region string
}

// The lengths are checked outside the pattern, because regexp compiles x{1,64} to 64 copies of x.
const longestZone, longestID = 64, 34

var (
	providerID = regexp.MustCompile(`^aws:///?([a-z0-9-]*)/(i-[0-9a-z]+)$`)
	// A region's name ends at its first number, also in us-west-2-lax-1a and us-east-1-wl1-bos-wlz-1.
	zoneName = regexp.MustCompile(`^([a-z]{2,4}(?:-[a-z]+)+-[0-9]+)(?:[a-z]|-[a-z][a-z0-9-]*)$`)
)

// ParseProviderID reads a Node's spec.providerID. It is false for anything but an EC2 instance.
// Zone and Region are empty when the ID names no zone.
func ParseProviderID(id string) (Instance, bool) {
	parts := providerID.FindStringSubmatch(id)
	if parts == nil || len(parts[1]) > longestZone || len(parts[2]) > longestID {
		return Instance{}, false
	}
	if parts[1] == "" {
		return Instance{ID: parts[2]}, true
	}
	zone := zoneName.FindStringSubmatch(parts[1])
	if zone == nil {
		return Instance{}, false
	}
	return Instance{ID: parts[2], Zone: parts[1], Region: zone[1]}, true
}
