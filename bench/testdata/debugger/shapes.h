#pragma once

struct node {
	struct node *kid[2];
	long value, size;
};

struct list {
	struct node *head;
	long length;
};

extern struct list list;
extern struct node *root;
