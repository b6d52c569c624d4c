package awsfake

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/nodeagent/nodeagent/test/haproxy"
)

var elbv2Service = &service{
	name: ELBv2, iamPrefix: "elasticloadbalancing", namespace: "http://elasticloadbalancing.amazonaws.com/doc/2015-12-01/",
	resource: func(c *Cloud, r *request) (string, map[string]string) {
		if g := c.groupByARN[r.Get("TargetGroupArn")]; g != nil {
			return g.ARN, g.Tags
		}
		return cmp.Or(r.Get("TargetGroupArn"), r.Get("LoadBalancerArn"), "*"), nil
	},
	actions: map[string]func(*Cloud, *request) (markup, *apiError){
		"DescribeLoadBalancers":          (*Cloud).describeLoadBalancers,
		"DescribeLoadBalancerAttributes": (*Cloud).describeLoadBalancerAttributes,
		"DescribeTargetGroups":           (*Cloud).describeTargetGroups,
		"DescribeTags":                   (*Cloud).describeTags,
		"DescribeTargetHealth":           onGroup((*TargetGroup).describeHealth),
		"DescribeTargetGroupAttributes": onGroup(func(g *TargetGroup, _ []Target) (markup, *apiError) {
			return pairs("Attributes", g.attributes), nil
		}),
		"RegisterTargets": onGroup(func(g *TargetGroup, targets []Target) (markup, *apiError) {
			if len(targets) == 0 {
				return "", errNoTargets
			}
			return "", g.add(targets, false)
		}),
		"DeregisterTargets": onGroup(func(g *TargetGroup, targets []Target) (markup, *apiError) {
			if len(targets) == 0 {
				return "", errNoTargets
			}
			for _, t := range targets {
				g.drain(g.find(t))
			}
			return "", nil
		}),
	},
}

var errNoTargets = refuse("ValidationError", "At least one target must be specified")

// onGroup reads the group and the targets that a request names.
func onGroup(run func(*TargetGroup, []Target) (markup, *apiError)) func(*Cloud, *request) (markup, *apiError) {
	return func(c *Cloud, r *request) (markup, *apiError) {
		g, err := c.findGroup(r, r.Get("TargetGroupArn"))
		if err != nil {
			return "", err
		}
		var targets []Target
		for n, id := range r.members("Targets", "Id") {
			field := fmt.Sprintf("Targets.member.%d.", n+1)
			port, err := strconv.ParseUint(cmp.Or(r.Get(field+"Port"), strconv.Itoa(int(g.Port))), 10, 16)
			if err != nil || port == 0 {
				return "", refuse("ValidationError", "Port must be from 1 to 65535")
			}
			targets = append(targets, Target{id, uint16(port), r.Get(field + "AvailabilityZone")})
		}
		if err := g.validate(targets); err != nil {
			return "", err
		}
		return run(g, targets)
	}
}

func (c *Cloud) findGroup(r *request, arn string) (*TargetGroup, *apiError) {
	if !isGroupARN(arn) {
		return nil, refuse("ValidationError", "'%s' is not a valid target group ARN", arn)
	}
	if g := c.groupByARN[arn]; g != nil && g.Account == r.caller.account() {
		return g, nil
	}
	return nil, refuse("TargetGroupNotFound", "Target groups '%s' not found", arn)
}

func isGroupARN(arn string) bool { return matches("arn:*:elasticloadbalancing:*:targetgroup/*/*", arn) }

func (g *TargetGroup) validate(targets []Target) *apiError {
	for _, t := range targets {
		_, err := netip.ParseAddr(t.ID)
		switch {
		case g.TargetType == "ip" && err != nil:
			return refuse("ValidationError", "The IP address '%s' is not a valid IP address", t.ID)
		case g.TargetType == "instance" && !strings.HasPrefix(t.ID, "i-"):
			return refuse("ValidationError", "Instance ID '%s' is not valid", t.ID)
		case g.TargetType == "instance" && t.Zone != "":
			return refuse("ValidationError", "An Availability Zone cannot be specified for targets of type 'instance'")
		}
	}
	return nil
}

func (c *Cloud) describeTargetGroups(r *request) (markup, *apiError) {
	arns, names, balancer := r.members("TargetGroupArns"), r.members("Names"), r.Get("LoadBalancerArn")
	if min(len(arns), 1)+min(len(names), 1)+min(len(balancer), 1) > 1 {
		return "", refuse("ValidationError", "Only one of a load balancer ARN, target group names and target group ARNs can be specified")
	}
	if len(arns)+len(names) > 20 {
		return "", refuse("ValidationError", "You cannot describe more than '20' target groups at a time")
	}
	for _, arn := range arns {
		if !isGroupARN(arn) {
			return "", refuse("ValidationError", "'%s' is not a valid target group ARN", arn)
		}
	}
	found := where(c.groups, func(g *TargetGroup) bool { return g.Account == r.caller.account() })
	if balancer != "" {
		b, err := c.balancerByARN(r, balancer)
		if err != nil {
			return "", err
		}
		found = where(found, func(g *TargetGroup) bool { return g.LoadBalancer == b })
	}
	found, missingARN := pick(found, arns, func(g *TargetGroup) string { return g.ARN })
	found, missingName := pick(found, names, func(g *TargetGroup) string { return g.Name })
	if missingARN+missingName != "" {
		return "", refuse("TargetGroupNotFound", "One or more target groups not found")
	}
	return page(c, r, elbPager, "TargetGroups", found, (*TargetGroup).describe)
}

func (g *TargetGroup) describe() markup {
	var balancers []string
	if g.LoadBalancer != nil {
		balancers = append(balancers, g.LoadBalancer.ARN)
	}
	checkPort := "traffic-port"
	if g.CheckPort != 0 {
		checkPort = strconv.Itoa(int(g.CheckPort))
	}
	var o haproxy.Options
	if g.Traffic != nil {
		o = g.Traffic.WithDefaults()
	}
	check := text("HealthCheckProtocol", "TCP")
	if path := string(o.Check); strings.HasPrefix(path, "/") {
		check = text("HealthCheckProtocol", "HTTP") + text("HealthCheckPath", path)
	} else if g.Kind == ALB {
		check = text("HealthCheckProtocol", "HTTP") + text("HealthCheckPath", "/")
	}
	return join(text("TargetGroupArn", g.ARN), text("TargetGroupName", g.Name), text("TargetType", g.TargetType),
		text("Protocol", g.Protocol), number("Port", int(g.Port)), text("VpcId", g.VPC), text("IpAddressType", "ipv4"),
		boolean("HealthCheckEnabled", true), check, text("HealthCheckPort", checkPort),
		number("HealthCheckIntervalSeconds", cmp.Or(wholeSeconds(o.CheckInterval), 30)), number("HealthCheckTimeoutSeconds", 2),
		number("HealthyThresholdCount", cmp.Or(o.Rise, 5)), number("UnhealthyThresholdCount", cmp.Or(o.Fall, 2)),
		list("LoadBalancerArns", balancers, escape))
}

func (g *TargetGroup) describeHealth(targets []Target) (markup, *apiError) {
	if len(targets) == 0 {
		for _, m := range g.listed() {
			targets = append(targets, m.Target)
		}
	}
	return list("TargetHealthDescriptions", targets, func(t Target) markup {
		m := g.find(t)
		var zone markup
		if m != nil && g.TargetType == "ip" {
			zone = text("AvailabilityZone", m.Zone)
		}
		h := g.health(m)
		return join(element("Target", text("Id", t.ID), number("Port", int(t.Port)), zone),
			number("HealthCheckPort", int(cmp.Or(g.CheckPort, t.Port))),
			element("TargetHealth", text("State", h.State), text("Reason", h.Reason), text("Description", descriptions[h.Reason])))
	}), nil
}

// describeTags fails as a whole if one resource has vanished.
func (c *Cloud) describeTags(r *request) (markup, *apiError) {
	arns := r.members("ResourceArns")
	if len(arns) < 1 || len(arns) > 20 {
		return "", refuse("ValidationError", "From 1 to 20 resource ARNs must be specified")
	}
	tags := map[string]map[string]string{}
	for _, arn := range arns {
		if strings.Contains(arn, ":loadbalancer/") {
			b, err := c.balancerByARN(r, arn)
			if err != nil {
				return "", err
			}
			tags[arn] = b.Tags
			continue
		}
		g, err := c.findGroup(r, arn)
		if err != nil {
			return "", err
		}
		tags[arn] = g.Tags
	}
	return list("TagDescriptions", arns, func(arn string) markup { return text("ResourceArn", arn) + pairs("Tags", tags[arn]) }), nil
}
