package awsfake

import (
	"cmp"
	"fmt"
	"strconv"
)

// Kind is the type of an ELBv2 load balancer.
type Kind string

// The kinds, as the API spells them.
const (
	NLB Kind = "network"
	ALB Kind = "application"
)

// LoadBalancerOptions describe a LoadBalancer.
type LoadBalancerOptions struct {
	Name      string   // default: a new one
	Kind      Kind     // default NLB
	VPC       string   // default DefaultVPC
	Account   string   // default Account
	Zones     []string // targets elsewhere are unused; default: the region's zones a, b and c
	CrossZone bool     // always on for an ALB
	Tags      map[string]string
}

// LoadBalancer is an ALB or NLB. Its traffic belongs to its target groups. Its options are read-only.
type LoadBalancer struct {
	LoadBalancerOptions
	ARN string
	serial
}

// AddLoadBalancer makes a balancer, for target groups that share one or need other than the default.
func (c *Cloud) AddLoadBalancer(o LoadBalancerOptions) *LoadBalancer {
	defer c.lock()()
	n := c.next()
	o.Name, o.Kind = cmp.Or(o.Name, fmt.Sprintf("balancer-%d", n)), cmp.Or(o.Kind, NLB)
	o.VPC, o.Account = cmp.Or(o.VPC, DefaultVPC), cmp.Or(o.Account, Account)
	o.Zones = c.zonesOrDefault(o.Zones)
	o.CrossZone = o.CrossZone || o.Kind == ALB
	resource := fmt.Sprintf("loadbalancer/%s/%s/%016x", o.Kind[:3], o.Name, n)
	b := &LoadBalancer{o, c.arn("elasticloadbalancing", o.Account, resource), serial(n)}
	c.balancers = append(c.balancers, b)
	return b
}

func (c *Cloud) zonesOrDefault(zones []string) []string {
	if len(zones) == 0 {
		return []string{c.Region() + "a", c.Region() + "b", c.Region() + "c"}
	}
	return zones
}

func (c *Cloud) visibleBalancers(r *request) []*LoadBalancer {
	return where(c.balancers, func(b *LoadBalancer) bool { return b.Account == r.caller.account() })
}

func (c *Cloud) balancerByARN(r *request, arn string) (*LoadBalancer, *apiError) {
	for _, b := range c.balancers {
		if b.ARN == arn && b.Account == r.caller.account() {
			return b, nil
		}
	}
	return nil, refuse("LoadBalancerNotFound", "Load balancer '%s' not found", arn)
}

func (c *Cloud) describeLoadBalancers(r *request) (markup, *apiError) {
	arns, names := r.members("LoadBalancerArns"), r.members("Names")
	if len(arns) > 0 && len(names) > 0 {
		return "", refuse("ValidationError", "Load balancer names and load balancer ARNs cannot be specified at the same time")
	}
	if len(arns) > 20 {
		return "", refuse("ValidationError", "You cannot describe more than '20' load balancers at a time")
	}
	found, missingARN := pick(c.visibleBalancers(r), arns, func(b *LoadBalancer) string { return b.ARN })
	found, missingName := pick(found, names, func(b *LoadBalancer) string { return b.Name })
	if missingARN+missingName != "" {
		return "", refuse("LoadBalancerNotFound", "One or more load balancers not found")
	}
	return page(c, r, elbPager, "LoadBalancers", found, func(b *LoadBalancer) markup {
		return join(text("LoadBalancerArn", b.ARN), text("LoadBalancerName", b.Name), text("DNSName", b.Name+".elb.invalid"),
			text("Type", string(b.Kind)), text("Scheme", "internet-facing"), text("VpcId", b.VPC), text("IpAddressType", "ipv4"),
			element("State", text("Code", "active")),
			list("AvailabilityZones", b.Zones, func(zone string) markup { return text("ZoneName", zone) }))
	})
}

func (c *Cloud) describeLoadBalancerAttributes(r *request) (markup, *apiError) {
	b, err := c.balancerByARN(r, r.Get("LoadBalancerArn"))
	if err != nil {
		return "", err
	}
	attributes := map[string]string{CrossZone: strconv.FormatBool(b.CrossZone), "deletion_protection.enabled": "false"}
	if b.Kind == ALB {
		attributes["idle_timeout.timeout_seconds"] = "60"
	}
	return pairs("Attributes", attributes), nil
}
