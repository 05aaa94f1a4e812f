# shellcheck shell=bash
# Each group has a bridge and a /24 of 198.18.0.0/15, the range reserved for test networks.
# The management side is .1 on each. Nobody has a route to anything but its own subnets.

# from_image PROGRAM ARGUMENT...: runs one of the image's programs on the machine's side.
from_image() {
	local loader=("$IMAGE"/usr/lib/*-linux-gnu/ld-linux*.so.?)
	"${loader[0]}" --library-path "${loader[0]%/*}:${loader[0]%/*}/systemd" "$IMAGE$1" "${@:2}"
}

# Cuts are made on the bridge, so a host cannot see them and they outlast its reboot.
start_network() {
	ip link set lo up
	from_image /usr/sbin/nft -f - <<-'END'
		table bridge cuts {
			set peers { type ifname; }
			set management { type ifname; }
			chain between_hosts {
				type filter hook forward priority filter;
				ether type ip iifname @peers drop
				ether type ip oifname @peers drop
			}
			chain to_management {
				type filter hook input priority filter;
				ether type ip iifname @management drop
			}
			chain from_management {
				type filter hook output priority filter;
				ether type ip oifname @management drop
			}
		}
	END
}

# subnet NUMBER prints the first three bytes of that group's addresses.
subnet() { echo "198.$((18 + $1 / 256)).$(($1 % 256))"; }

add_bridge() {
	# Without an address of its own, a bridge changes it as hosts come and go.
	ip link add "g$1" address 02:00:00:00:00:01 type bridge
	ip address add "$(subnet "$1").1/24" dev "g$1"
	ip link set "g$1" up
}

host_cut() {
	[[ $1 == peers || $1 == management ]] || usage
	from_image /usr/sbin/nft "add element bridge cuts $1 { \"$LINK\" }"
}

host_heal() {
	local side
	# Deleting what is absent is an error, so one transaction adds it first.
	for side in peers management; do
		printf '%s element bridge cuts %s { "%s" }\n' add "$side" "$LINK" delete "$side" "$LINK"
	done | from_image /usr/sbin/nft -f -
}
