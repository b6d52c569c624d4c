package awsfake

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/nodeagent/nodeagent/test/haproxy"
)

var classicService = &service{
	name: ELB, iamPrefix: "elasticloadbalancing", namespace: "http://elasticloadbalancing.amazonaws.com/doc/2012-06-01/",
	resource: func(c *Cloud, r *request) (string, map[string]string) {
		name := r.Get("LoadBalancerName")
		if name == "" {
			return "*", nil
		}
		if found, err := c.findClassics(r, name); err == nil {
			return found[0].ARN, found[0].Tags
		}
		return c.arn("elasticloadbalancing", Account, "loadbalancer/"+name), nil
	},
	actions: map[string]func(*Cloud, *request) (markup, *apiError){
		"DescribeLoadBalancers": func(c *Cloud, r *request) (markup, *apiError) {
			found, err := c.findClassics(r, r.members("LoadBalancerNames")...)
			if err != nil {
				return "", err
			}
			return page(c, r, elbPager, "LoadBalancerDescriptions", found, (*Classic).describe)
		},
		"DescribeTags":                   (*Cloud).describeClassicTags,
		"DescribeLoadBalancerAttributes": onClassic((*Classic).describeAttributes),
		"DescribeInstanceHealth":         onClassic((*Classic).describeHealth),
		"RegisterInstancesWithLoadBalancer": onClassic(func(b *Classic, ids []string) markup {
			for _, id := range ids {
				b.register(Target{ID: id}, b.Initial, false)
			}
			return b.describeInstances()
		}),
		"DeregisterInstancesFromLoadBalancer": onClassic(func(b *Classic, ids []string) markup {
			for _, id := range ids {
				b.drain(b.find(Target{ID: id}))
			}
			return b.describeInstances()
		}),
	},
}

func (c *Cloud) findClassics(r *request, names ...string) ([]*Classic, *apiError) {
	visible := c.classics
	if r.caller.account() != Account {
		visible = nil
	}
	found, missing := pick(visible, names, func(b *Classic) string { return b.Name })
	if missing != "" || len(names) > 0 && len(found) == 0 {
		return nil, refuse("LoadBalancerNotFound", "There is no ACTIVE Load Balancer named '%s'", missing)
	}
	return found, nil
}

// onClassic reads the balancer and the instances that a request names.
func onClassic(run func(*Classic, []string) markup) func(*Cloud, *request) (markup, *apiError) {
	return func(c *Cloud, r *request) (markup, *apiError) {
		found, err := c.findClassics(r, r.Get("LoadBalancerName"))
		if err != nil {
			return "", err
		}
		ids := r.members("Instances", "InstanceId")
		for _, id := range ids {
			if i := c.instances[id]; i == nil || i.VPC != found[0].VPC {
				return "", refuse("InvalidInstance", "Could not find EC2 instance %s.", id)
			}
		}
		return run(found[0], ids), nil
	}
}

func (c *Cloud) describeClassicTags(r *request) (markup, *apiError) {
	names := r.members("LoadBalancerNames")
	if len(names) < 1 || len(names) > 20 {
		return "", refuse("ValidationError", "From 1 to 20 load balancer names must be specified")
	}
	found, err := c.findClassics(r, names...)
	return list("TagDescriptions", found, func(b *Classic) markup { return text("LoadBalancerName", b.Name) + pairs("Tags", b.Tags) }), err
}

func (b *Classic) describe() markup {
	var o haproxy.Options
	if b.Traffic != nil {
		o = b.Traffic.WithDefaults()
	}
	check := fmt.Sprintf("TCP:%d", b.CheckPort)
	if strings.HasPrefix(string(o.Check), "/") {
		check = fmt.Sprintf("HTTP:%d%s", b.CheckPort, o.Check)
	}
	return join(text("LoadBalancerName", b.Name), text("DNSName", b.Name+".elb.invalid"), text("Scheme", "internet-facing"),
		text("VPCId", b.VPC), list("AvailabilityZones", b.Zones, escape), b.describeInstances(),
		element("HealthCheck", text("Target", check), number("Interval", cmp.Or(wholeSeconds(o.CheckInterval), 10)), number("Timeout", 2),
			number("HealthyThreshold", cmp.Or(o.Rise, 2)), number("UnhealthyThreshold", cmp.Or(o.Fall, 6))),
		list("ListenerDescriptions", b.Listeners, func(l Listener) markup {
			return element("Listener", text("Protocol", l.Protocol), number("LoadBalancerPort", int(l.Port)),
				text("InstanceProtocol", l.Protocol), number("InstancePort", int(l.InstancePort))) + element("PolicyNames")
		}))
}

// describeInstances leaves out a draining instance: only DescribeInstanceHealth still shows it.
func (b *Classic) describeInstances() markup {
	staying := where(b.listed(), func(m *member) bool { return !m.draining })
	return list("Instances", staying, func(m *member) markup { return text("InstanceId", m.ID) })
}

func (b *Classic) describeAttributes([]string) markup {
	draining := boolean("Enabled", b.Draining)
	if b.Draining { // the timeout is optional, so a caller must cope without it
		draining += seconds("Timeout", b.DrainingTimeout)
	}
	return element("LoadBalancerAttributes",
		element("ConnectionDraining", draining),
		element("CrossZoneLoadBalancing", boolean("Enabled", b.CrossZone)),
		element("ConnectionSettings", number("IdleTimeout", 60)),
		element("AccessLog", boolean("Enabled", false)))
}

func (b *Classic) describeHealth(ids []string) markup {
	if len(ids) == 0 {
		for _, m := range b.listed() {
			ids = append(ids, m.ID)
		}
	}
	return list("InstanceStates", ids, func(id string) markup {
		h := b.health(id)
		return join(text("InstanceId", id), text("State", h.State), text("ReasonCode", h.ReasonCode), text("Description", h.Description))
	})
}
