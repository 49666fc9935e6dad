def seeds():
    yield b'a,b,y\n1.5,"1,234.5",cat\n-2,1e3,dog\n'
    yield "Title\r\nsep;x\r\na;y\r\n1,5;1.234,5\r\n1 234;2\r\n".encode("utf-16")
    yield b'\xef\xbb\xbfsep=|\nfile|label\n"a ""b"".png"|1.0\nsub\\c|2\n'
    yield b"\ta\ty\n0\t1\tb\xe9e\n"
