package kube

import "context"

// Count reads one object, and takes the server's word for how many more there are.
func (r Resource[T]) Count(ctx context.Context) (int, error) {
	list, err := call[page[struct{}]](ctx, r.query(Query{}).Param("limit", "1"))
	if err != nil {
		return 0, err
	}
	if more := list.Metadata.RemainingItemCount; more != nil {
		return len(list.Items) + int(*more), nil
	}
	count := 0
	err = r.Each(ctx, Query{}, func(*T) bool {
		count++
		return true
	})
	return count, err
}
