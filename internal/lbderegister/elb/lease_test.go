package elb

import (
	"context"
	"strconv"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeagent/nodeagent/internal/kube"
)

// oneLease stores the scanner's Lease, and counts the requests for it.
type oneLease struct {
	kube.LeaseAPI
	world   *world
	stored  *coordinationv1.Lease
	version int
}

func (l *oneLease) request() (unlock func()) {
	unlock = l.world.locked("lease")
	l.world.cost.kubeRequests++
	return unlock
}

func (l *oneLease) Get(_ context.Context, _, name string) (*coordinationv1.Lease, error) {
	defer l.request()()
	if l.stored == nil {
		return nil, apierrors.NewNotFound(coordinationv1.Resource("leases"), name)
	}
	return l.stored.DeepCopy(), nil
}

func (l *oneLease) Create(ctx context.Context, namespace string, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	return l.Update(ctx, namespace, lease.Name, lease)
}

func (l *oneLease) Update(_ context.Context, _, name string, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	defer l.request()()
	if l.stored != nil && l.stored.ResourceVersion != lease.ResourceVersion {
		return nil, apierrors.NewConflict(coordinationv1.Resource("leases"), name, nil)
	}
	l.version++
	l.stored = lease.DeepCopy()
	l.stored.ResourceVersion = strconv.Itoa(l.version)
	return l.stored.DeepCopy(), nil
}

func (l *oneLease) Delete(context.Context, string, string, metav1.DeleteOptions) error {
	defer l.request()()
	l.stored = nil
	return nil
}
