// Command quorate keeps an etcd cluster, its data dirs and its subnets the way CUE files say.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

// builtinEtcd is the hidden subcommand that runs etcd's own main.
const builtinEtcd = "builtin-etcd"

func main() {
	if len(os.Args) > 1 && os.Args[1] == builtinEtcd {
		os.Args = append(os.Args[:1], os.Args[2:]...)
		etcdmain.Main(os.Args)
		return
	}
}
