package elb

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
)

const tagBatch = 20

// readTags learns which clusters own the groups, which must be all CLBs or all target groups.
func (a api) readTags(ctx context.Context, groups []*group) error {
	for batch := range slices.Chunk(groups, tagBatch) {
		owners, err := a.owners(ctx, batch)
		if gone(err) {
			continue // One was deleted. The rest count as untagged until the next scan.
		}
		if err != nil {
			return err
		}
		for _, g := range batch {
			g.Owners, g.TaggedAt = owners[g.ID], time.Now().Unix()
		}
	}
	return nil
}

func (a api) owners(ctx context.Context, batch []*group) (map[string][]string, error) {
	ids := make([]string, len(batch))
	for i, g := range batch {
		ids[i] = g.ID
	}
	owners := map[string][]string{}
	add := func(id, key, value *string) {
		if cluster := clusterInTag(aws.ToString(key), aws.ToString(value)); cluster != "" {
			owners[aws.ToString(id)] = append(owners[aws.ToString(id)], cluster)
		}
	}
	if batch[0].Kind == classic {
		out, err := call(ctx, a, "*", a.CLB.DescribeTags, &clb.DescribeTagsInput{LoadBalancerNames: ids})
		if err != nil {
			return nil, err
		}
		for _, d := range out.TagDescriptions {
			for _, tag := range d.Tags {
				add(d.LoadBalancerName, tag.Key, tag.Value)
			}
		}
		return owners, nil
	}
	out, err := call(ctx, a, "*", a.ELB.DescribeTags, &elbv2.DescribeTagsInput{ResourceArns: ids})
	if err != nil {
		return nil, err
	}
	for _, d := range out.TagDescriptions {
		for _, tag := range d.Tags {
			add(d.ResourceArn, tag.Key, tag.Value)
		}
	}
	return owners, nil
}

func clusterInTag(key, value string) string {
	if name, ok := strings.CutPrefix(key, "kubernetes.io/cluster/"); ok {
		return name
	}
	if key == "elbv2.k8s.aws/cluster" || key == "eks:eks-cluster-name" || key == "KubernetesCluster" {
		return value
	}
	return ""
}
