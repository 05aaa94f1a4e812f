package datadir

// WalkDatabase visits every pair in every bucket of a bbolt file, in order, holding one path of pages at a time.
// Whatever the file holds, it ends, and damage is an error that names path.
func WalkDatabase(file File, path string, visit func(bucket string, key, value []byte) error) error {
	bolt := boltFile{file: file, path: path, size: uint64(file.Size()), seen: map[uint64]bool{}}
	root, err := bolt.readMeta()
	if err != nil {
		return err
	}
	return bolt.walk(root, 0, func(name, bucket []byte, isBucket bool) error {
		if !isBucket {
			return nil
		}
		in := string(name)
		return bolt.walkBucket(bucket, func(key, value []byte, _ bool) error { return visit(in, key, value) })
	})
}
