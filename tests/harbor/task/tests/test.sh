#!/bin/bash
served=$(python3 -c 'from urllib.request import urlopen; print(urlopen("http://127.0.0.1:8080/tide.txt").read(3).decode())')
if [ "$served" = 4.2 ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
