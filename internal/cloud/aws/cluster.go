package aws

import (
	"context"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister/elb"
)

// cluster implements elb.Cluster.
type cluster struct {
	client    *kube.Client
	namespace string
}

const (
	sharedRecordName = "nodeagent-aws"
	sharedRecordKey  = "record"
)

func (c cluster) Nodes(ctx context.Context) ([]elb.Node, error) {
	var nodes []elb.Node
	err := c.client.Nodes.Each(ctx, kube.Query{}, func(node *corev1.Node) bool {
		if instance, ok := awsclient.ParseProviderID(node.Spec.ProviderID); ok {
			nodes = append(nodes, elb.Node{InstanceID: instance.ID, Zone: instance.Zone, Addrs: kube.NodeAddrs(node)})
		}
		return true
	})
	return nodes, err
}

// targetGroupBinding is the AWS Load Balancer Controller's resource. EKS Auto Mode has a copy in its own API group.
type targetGroupBinding struct {
	Metadata struct {
		Namespace string `json:"namespace"`
	} `json:"metadata"`
	Spec struct {
		ARN        string `json:"targetGroupARN"`
		Name       string `json:"targetGroupName"`
		TargetType string `json:"targetType"`
		RoleARN    string `json:"iamRoleArnToAssume"`
		ServiceRef struct {
			Name string `json:"name"`
		} `json:"serviceRef"`
	} `json:"spec"`
}

// Bindings asks for both kinds at once, as a drain gives it little time.
func (c cluster) Bindings(ctx context.Context) ([]elb.Binding, error) {
	var (
		both                 errgroup.Group
		controller, autoMode []elb.Binding
	)
	ofController := kube.For[targetGroupBinding](c.client, "elbv2.k8s.aws/v1beta1", "targetgroupbindings")
	ofAutoMode := kube.For[targetGroupBinding](c.client, "eks.amazonaws.com/v1", "targetgroupbindings")
	both.Go(func() (err error) { controller, err = listBindings(ctx, ofController); return err })
	both.Go(func() (err error) { autoMode, err = listBindings(ctx, ofAutoMode); return err })
	err := both.Wait()
	return append(controller, autoMode...), err
}

func listBindings(ctx context.Context, resource kube.Resource[targetGroupBinding]) ([]elb.Binding, error) {
	var bindings []elb.Binding
	err := resource.Each(ctx, kube.Query{}, func(b *targetGroupBinding) bool {
		bindings = append(bindings, elb.Binding{
			ARN: b.Spec.ARN, Name: b.Spec.Name, TargetType: b.Spec.TargetType, RoleARN: b.Spec.RoleARN,
			Namespace: b.Metadata.Namespace, Service: b.Spec.ServiceRef.Name,
		})
		return true
	})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return bindings, err
}

func (c cluster) Load(ctx context.Context) (data []byte, version string, err error) {
	record, err := c.client.ConfigMaps.Get(ctx, c.namespace, sharedRecordName)
	if apierrors.IsNotFound(err) {
		return nil, "", nil
	}
	if err != nil {
		return nil, "", err
	}
	return record.BinaryData[sharedRecordKey], record.ResourceVersion, nil
}

// Store only updates. The install creates the ConfigMap, as RBAC cannot limit a create to one name.
func (c cluster) Store(ctx context.Context, data []byte, version string) error {
	_, err := c.client.ConfigMaps.Patch(ctx, c.namespace, sharedRecordName, kube.Patch{
		Metadata:   kube.MetadataPatch{ResourceVersion: version},
		BinaryData: map[string][]byte{sharedRecordKey: data},
	})
	if apierrors.IsConflict(err) {
		return elb.ErrConflict
	}
	return err
}
