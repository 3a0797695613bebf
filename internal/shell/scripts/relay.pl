# The relay of relay.sh in Perl. It loads no module, so its constants are Linux's.
my ($port, $socket) = @ARGV;
sub connect_to { socket($socket, unpack('S', $_[0]), 1, 0) && connect($socket, $_[0]) }
if (!connect_to(pack('S n C4 x8', 2, $port, 127, 0, 0, 1))) {
	$! == 111 or die "connect: $!\n"; # ECONNREFUSED
	connect_to(pack('S n x19 C x4', 10, $port, 1)) or print("refused\n"), exit;
}
$SIG{PIPE} = 'IGNORE';
setsockopt($socket, 6, 1, 1); # TCP_NODELAY
binmode($_), fcntl($_, 4, 2048) for \*STDIN, \*STDOUT, $socket; # O_NONBLOCK
my $upstream = {source => \*STDIN, sink => $socket, data => ''};
my $downstream = {source => $socket, sink => \*STDOUT, data => "open\n"};
my ($received_count, $write_error) = (0, '');

sub finish_upstream {
	shutdown($socket, 1);
	close(STDIN);
	$upstream->{done} = print(STDERR "rfb-sent\n");
}

while (my @directions = grep { !$_->{done} } $upstream, $downstream) {
	my ($readable, $writable) = ('', '');
	for (@directions) {
		if (length $_->{data}) { vec($writable, fileno $_->{sink}, 1) = 1 } else { vec($readable, fileno $_->{source}, 1) = 1 }
	}
	select($readable, $writable, undef, undef);
	for (@directions) {
		my $is_write = length $_->{data};
		my $size = $is_write ? syswrite($_->{sink}, $_->{data}) : sysread($_->{source}, $_->{data}, 65536);
		if (!defined $size) {
			next if $! == 11; # EAGAIN
			$_ == $upstream or die "$!\n";
			$write_error = "$!\n" if $! == 104; # ECONNRESET is reported once, and the reader needs it
			finish_upstream();
		} elsif ($is_write) {
			substr($_->{data}, 0, $size, '');
		} elsif ($_ == $upstream) {
			$size or finish_upstream();
		} elsif ($size) {
			$received_count += $size;
		} else {
			die $write_error if $write_error;
			$_->{done} = print(STDERR "rfb-eof $received_count\n");
		}
	}
}
