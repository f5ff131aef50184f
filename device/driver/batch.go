package driver

// BlockingBatchCopier is for a [BatchCopier] that can also wait for a batch without being
// polled. Others copy such a batch piece by piece. It needs no capability of its own.
type BlockingBatchCopier interface {
	// CopyBatchNow is [BatchCopier.CopyBatch], but returns only when no copy is
	// running any more, even if it fails.
	CopyBatchNow(pieces []Piece) error
}
