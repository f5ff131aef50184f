package job

// SocketOf returns where the ranks of that job meet.
func SocketOf(options Options) string {
	inv, _ := options.resolve()
	return inv.socket()
}
