"""Any loss and penalty: for models that one Gram matrix and a separable penalty can't express."""
