"""Stores 50,000 values in memcached, over eight connections that each have one request outstanding."""
import socket

clients = [socket.socket(socket.AF_UNIX) for _ in range(8)]
for client in clients:
    client.connect("socket")
for round in range(50000 // 8):
    for i, client in enumerate(clients):
        client.sendall(b"set key%d-%d 0 0 5\r\nvalue\r\n" % (i, round % 1000))
    for client in clients:
        assert client.recv(64) == b"STORED\r\n"
